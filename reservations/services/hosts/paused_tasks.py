"""What an owner sees of the tasks that are paused on a host, and ending one of them."""

from django.db.models import QuerySet

from reservations.messages import HostMessage, TaskMessage
from reservations.models import Host, Pause, User
from reservations.services.attempts import pausing
from reservations.services.base import events, locks
from reservations.services.base.errors import Conflict
from reservations.services.hosts import registration


def on_host(host: Host) -> QuerySet[Pause]:
    return host.pauses.select_related("task__user", "task__reservation").order_by("paused_at")


def end(actor: User, unlocked_host: Host, task_id: str) -> None:
    """Free the memory that a paused task holds. The task starts again from the beginning."""
    registration.authorise(actor, unlocked_host)
    with locks.host(unlocked_host.pk) as host:
        tasks = locks.waiting_paused_tasks(host, host.pauses.filter(task=task_id))
        if not tasks:
            raise Conflict("not_paused", f"That task is not waiting paused on {host.name}.")
        pausing.give_up(tasks[0], TaskMessage.PAUSE_ENDED_BY_OWNER(host=host.name))
        events.record(host, "pause_ended", HostMessage.PAUSED_TASK_ENDED(task=task_id), actor)
