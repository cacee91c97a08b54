"""What goes with an account when it is closed. Its files stay for their usual time."""

from reservations.models import User
from reservations.services.tasks import cancelling


def clear(actor: User, user: User) -> None:
    """Nothing of this comes back if the account is opened again."""
    if not user.is_active:
        for rows in (user.tokens, user.feeds, user.destinations):
            rows.all().delete()
        cancelling.cancel_all(actor, user.tasks.filter(parent=None))
