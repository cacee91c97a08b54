"""What is deleted and cancelled when an account is closed."""

from reservations.models import User
from reservations.services.tasks import cancelling


def remove_access_and_tasks(actor: User, user: User) -> None:
    """If the account is closed, delete its tokens, calendar feeds and destinations, and cancel its tasks.

    None of these comes back if the account is opened again. Its files stay for their usual time.
    """
    if user.is_active:
        return
    user.tokens.all().delete()
    user.feeds.all().delete()
    user.destinations.all().delete()
    cancelling.cancel_all(actor, user.tasks.filter(parent=None))
