"""Letting a colleague or a team read a task's log and results. `access.shared_tasks` is what that opens."""

from django.db import transaction
from django.db.models import QuerySet

from gputide.core.errors import shown
from reservations.messages import TaskMessage
from reservations.models import Share, Task, Team, User
from reservations.services.base import events, permissions
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.base.user_lookup import find_user


def list_shares(task: Task) -> QuerySet[Share]:
    return task.shares.select_related("user", "team")


def find_share(task: Task, share_id: str) -> Share | None:
    return list_shares(task).filter(pk=share_id).first()


def is_shared(task: Task) -> bool:
    return task.shares.exists()


@transaction.atomic
def share(actor: User, task: Task, *, user: str = "", team: Team | None = None) -> Share:
    """Share a task with one user, who is named by username or address, or with one of the actor's teams."""
    permissions.require_borrower(actor, task)
    if task.is_hold:
        raise Conflict("is_hold", "A hold has no log and no results.")
    if task.parent_id:
        raise Conflict("part_of_array", f"It is shared with the whole of its array, {task.parent_id}.")
    if bool(user) == bool(team):
        raise Invalid("user", "Name either a user or a team.")
    if team:
        permissions.check_member(actor, team)
    colleague = _find_colleague(task, user) if user else None
    new_share, is_new = task.shares.get_or_create(user=colleague, team=team)
    if is_new:
        events.record(task, "shared", TaskMessage.SHARED(reader=str(new_share)), actor)
    return new_share


@transaction.atomic
def withdraw(actor: User, old_share: Share) -> None:
    permissions.require_borrower(actor, old_share.task)
    events.record(old_share.task, "unshared", TaskMessage.UNSHARED(reader=str(old_share)), actor)
    old_share.delete()


def _find_colleague(task: Task, name: str) -> User:
    colleague = find_user(name, field="user")
    if colleague is None or not colleague.is_active:
        raise Invalid("user", f"There is no user {shown(name)}.")
    if colleague.pk == task.user_id:
        raise Invalid("user", "The task is yours already.")
    return colleague
