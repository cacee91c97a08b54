"""Checks of who may do what, which services of several subjects need."""

from reservations.models import Task, Team, User
from reservations.services.base.errors import Forbidden, Invalid


def require_admin(actor: User, action: str) -> None:
    """Refuse anyone but an admin. `action` completes the sentence "Only an admin may ..."."""
    if not actor.is_superuser:
        raise Forbidden("admins_only", f"Only an admin may {action}.")


def check_member(user: User, team: Team) -> None:
    if team not in user.own_teams:
        raise Invalid("team", f"You are not in the team {team}.")


def require_borrower(actor: User, task: Task) -> None:
    if task.user_id != actor.pk and not actor.is_superuser:
        raise Forbidden("not_yours", "Only the task's borrower may do that.")
