"""Telling people. A notice is written in the transaction of what it tells, so neither is without the other."""

from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator

from reservations.models import Host, Notice, State, Task, User
from reservations.services.base import events
from reservations.services.base.clock import spoken
from reservations.services.files import logs
from reservations.services.notices import outbox, ssh_login

Kind = Notice.Kind

_REPEAT_AFTER = timedelta(hours=1)
_LAST_LINES = 20
_HEADLINES = {
    Kind.STARTED: "has started",
    Kind.STOPPING: "is about to be stopped",
    Kind.MOVED: "has been moved",
    Kind.UNUSED: "is not using its GPU",
    Kind.CONFLICT: "has a process on its GPUs out of turn",
    State.COMPLETED: "has finished",
    State.FAILED: "has failed",
    State.CANCELLED: "was cancelled",
    State.TIMEOUT: "ran out of time",
    State.PREEMPTED: "has lost its GPUs",
}
_ALERTS = {
    "offline": "is offline",
    "gpu_missing": "has lost a GPU",
    "gpu_withdrawn": "has a GPU that is not lent",
    "disk_full": "has a full disk",
    "problem": "has a problem",
    "supervisor_crashed": "has had a crash in its agent",
}


def task_moved(task: Task, old_state: str) -> None:
    """Whatever a change of state or reason means to the borrower. What they have asked for themselves is no news."""
    if task.final:
        if _is_own_cancellation(task):
            return
        is_success = task.state == State.COMPLETED
        tell(task, Kind.FINISHED if is_success else Kind.FAILED, task.message + ("" if is_success else _tail(task)))
    elif task.standby:  # coming and going is what it is for
        if task.state == State.RUNNING and old_state != State.RUNNING and task.attempt == 1:
            tell(task, Kind.STARTED, task.message)
    elif task.state == State.RUNNING and old_state != State.RUNNING and task.reservation and not task.saved_seconds:
        way_in = f"\n\n{login}" if (login := ssh_login.login(task)) else ""
        tell(task, Kind.STARTED, f"{task.message} Reserved until {spoken(task.reservation.reserved_until)}.{way_in}")
    elif task.reason == "running_late":
        tell(task, Kind.STOPPING, task.message)
    elif (
        task.state == State.PENDING
        and old_state != State.PENDING
        and task.reason != "piece_over"
        and not task.timing.start_at
    ):
        # One for an exact time is told when it is booked again, since it may well end instead.
        tell(task, Kind.MOVED, f"{task.message} It is being booked again.")


def tell(task: Task, kind: Notice.Kind, message: str) -> None:
    """An array speaks for its tasks, once, at its end."""
    if task.is_check or task.parent_id:
        return
    headline = _HEADLINES[State(task.state) if kind in (Kind.FINISHED, Kind.FAILED) else kind]
    notice = Notice(user=task.user, kind=kind, task=task, body=message)
    notice.title = f"{task.noun} {task.pk} {headline}: {Truncator(str(task)).chars(60)}"
    is_mailed = kind not in task.user.muted_notices if task.notify is None else kind in task.notify
    _send(notice, reverse("task", args=[task.pk]), is_mailed=is_mailed)


def alert(host: Host, event: str, message: str) -> None:
    """Record an event of a host, and tell its owners."""
    events.record(host, event, message)
    kind = Kind.HOST if event in _ALERTS else Kind.CONFLICT
    title = f"{host.name} {_ALERTS.get(event, 'has a GPU in use out of turn')}"
    for owner in host.owners():
        notice = Notice(user=owner, kind=kind, host=host, title=title, body=message)
        _send(notice, reverse("host", args=[host.pk]), is_mailed=kind not in owner.muted_notices)


def mark_read(user: User, ids: Collection[int] | None = None) -> int:
    unread = user.notices.filter(is_read=False)
    return (unread if ids is None else unread.filter(pk__in=ids)).update(is_read=True)


def _send(notice: Notice, path: str, *, is_mailed: bool) -> None:
    user = notice.user
    recent = user.notices.filter(created_at__gt=timezone.now() - _REPEAT_AFTER)
    if not user.is_active or recent.filter(task=notice.task, title=notice.title, body=notice.body).exists():
        return
    notice.save()
    body = f"{notice.body}\n\n{settings.PUBLIC_URL}{path}" if settings.PUBLIC_URL else notice.body
    if is_mailed:
        outbox.mail(user.email, notice.title, body)
    for destination in user.destinations.all():
        if notice.kind in destination.kinds:
            outbox.post(destination, notice.title, body)


def _tail(task: Task) -> str:
    lines = logs.last_lines(task, _LAST_LINES)
    return "\n\nIts last lines:\n" + "\n".join(lines) if lines else ""


def _is_own_cancellation(task: Task) -> bool:
    return task.cancel_requested and task.events.filter(kind__in=["cancelled", "cancelling"], actor=task.user).exists()
