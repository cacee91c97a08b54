"""What goes with an account when it is closed. Its files stay for their usual time."""

from reservations.models import User
from reservations.services.tasks import cancelling


def clear(actor: User, user: User) -> None:
    """If the account is closed, delete its tokens, calendar feeds and destinations, and cancel its tasks.

    None of these comes back if the account is opened again. Its files stay for their usual time.
    """
    if user.is_active:
        return
    user.tokens.all().delete()
    user.feeds.all().delete()
    user.destinations.all().delete()
    cancelling.cancel_all(actor, user.tasks.filter(parent=None))
