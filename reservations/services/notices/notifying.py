"""Sending notices to borrowers and owners.

A notice is written in the same transaction as the change that it tells of, so neither exists without the other.
"""

from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator

from gputide.core.reason_codes import Reason
from reservations.messages import Message, NoticeMessage
from reservations.models import Host, Notice, Reservation, State, Task, User
from reservations.services.base import events
from reservations.services.files import logs
from reservations.services.notices import outbox, ssh_login

Kind = Notice.Kind

_REPEAT_AFTER = timedelta(hours=1)
_QUOTED_LOG_LINES = 20
_NAME_CHARACTERS = 60
_TITLES_BY_KIND = {
    Kind.STARTED: NoticeMessage.TITLE_STARTED,
    Kind.STOPPING: NoticeMessage.TITLE_STOPPING,
    Kind.MOVED: NoticeMessage.TITLE_MOVED,
    Kind.UNUSED: NoticeMessage.TITLE_UNUSED,
    Kind.CONFLICT: NoticeMessage.TITLE_CONFLICT,
}
_TITLES_BY_FINAL_STATE = {
    State.COMPLETED: NoticeMessage.TITLE_COMPLETED,
    State.FAILED: NoticeMessage.TITLE_FAILED,
    State.CANCELLED: NoticeMessage.TITLE_CANCELLED,
    State.TIMEOUT: NoticeMessage.TITLE_TIMEOUT,
    State.PREEMPTED: NoticeMessage.TITLE_PREEMPTED,
}
# Any other event that owners are alerted to is about a GPU that someone uses out of turn.
_TITLES_BY_HOST_FAULT = {
    "offline": NoticeMessage.TITLE_HOST_OFFLINE,
    "gpu_missing": NoticeMessage.TITLE_GPU_MISSING,
    "gpu_withdrawn": NoticeMessage.TITLE_GPU_WITHDRAWN,
    "disk_full": NoticeMessage.TITLE_DISK_FULL,
    "problem": NoticeMessage.TITLE_HOST_PROBLEM,
    "supervisor_crashed": NoticeMessage.TITLE_AGENT_CRASHED,
}


def task_moved(task: Task, old_state: str) -> None:
    """Tell the borrower of a change of state or reason, if it is one that they would want to hear of."""
    has_started = task.state == State.RUNNING and old_state != State.RUNNING
    has_lost_its_place = task.state == State.PENDING and old_state != State.PENDING
    if task.final:
        _tell_of_end(task)
    elif task.standby:
        # A standby task is meant to come and go, so only its first start is news.
        if has_started and task.attempt == 1:
            tell_borrower(task, Kind.STARTED, task.message)
    elif task.reason == Reason.PAUSED:
        # The news waits for the planner, which says when the task goes on. A later move forward is no news.
        if old_state == State.PENDING:
            tell_borrower(task, Kind.MOVED, task.message, title=NoticeMessage.TITLE_PAUSED)
    elif task.reason == Reason.PAUSE_LOST and task.state == State.PENDING:
        tell_borrower(task, Kind.MOVED, task.message, title=NoticeMessage.TITLE_PAUSE_LOST)
    elif has_started and task.reservation and not task.saved_seconds:
        _tell_of_start(task, task.reservation)
    elif task.reason == Reason.RUNNING_LATE:
        tell_borrower(task, Kind.STOPPING, task.message)
    elif has_lost_its_place and task.reason != Reason.PIECE_OVER and not task.timing.start_at:
        # A task with an exact time may well end instead, so its borrower is told only once it is booked again.
        tell_borrower(task, Kind.MOVED, NoticeMessage.BEING_BOOKED_AGAIN(cause=task.message))


def tell_borrower(task: Task, kind: Notice.Kind, message: Message, *, title: NoticeMessage | None = None) -> None:
    """Send the borrower a notice. A trial run sends none, and an array sends one at its end for all of its parts."""
    if task.is_check or task.parent_id:
        return
    notice = Notice(user=task.user, kind=kind, task=task, title=_title_for_task(task, kind, title), body=message)
    is_mailed = kind not in task.user.muted_notices
    if task.notify is not None:
        is_mailed = kind in task.notify
    _send(notice, reverse("task", args=[task.pk]), is_mailed=is_mailed)


def alert_owners(host: Host, event_kind: str, message: Message) -> None:
    """Record an event of a host, and tell its owners."""
    events.record(host, event_kind, message)
    if event_kind in _TITLES_BY_HOST_FAULT:
        kind = Kind.HOST
        title = _TITLES_BY_HOST_FAULT[event_kind](host=host.name)
    else:
        kind = Kind.CONFLICT
        title = NoticeMessage.TITLE_GPU_OUT_OF_TURN(host=host.name)
    for owner in host.owners():
        notice = Notice(user=owner, kind=kind, host=host, title=title, body=message)
        _send(notice, reverse("host", args=[host.pk]), is_mailed=kind not in owner.muted_notices)


def mark_read(user: User, ids: Collection[int] | None = None) -> int:
    """Mark those notices as read, or all of them, and return how many were unread."""
    unread = user.notices.filter(is_read=False)
    if ids is not None:
        unread = unread.filter(pk__in=ids)
    return unread.update(is_read=True)


def _tell_of_start(task: Task, reservation: Reservation) -> None:
    message = NoticeMessage.RESERVED_UNTIL(news=task.message, end=reservation.reserved_until)
    if login := ssh_login.login(task):
        message = NoticeMessage.WITH_LOGIN(news=message, login=str(login))
    tell_borrower(task, Kind.STARTED, message)


def _tell_of_end(task: Task) -> None:
    if _was_cancelled_by_its_borrower(task):
        return
    if task.state == State.COMPLETED:
        tell_borrower(task, Kind.FINISHED, task.message)
    elif lines := logs.last_lines(task, _QUOTED_LOG_LINES):
        tell_borrower(task, Kind.FAILED, NoticeMessage.WITH_LAST_LINES(news=task.message, lines="\n".join(lines)))
    else:
        tell_borrower(task, Kind.FAILED, task.message)


def _was_cancelled_by_its_borrower(task: Task) -> bool:
    if not task.cancel_requested:
        return False
    return task.events.filter(kind__in=[Reason.CANCELLED, Reason.CANCELLING], actor=task.user).exists()


def _title_for_task(task: Task, kind: Notice.Kind, own_title: NoticeMessage | None) -> Message:
    has_ended = kind in (Kind.FINISHED, Kind.FAILED)
    usual_title = _TITLES_BY_FINAL_STATE[State(task.state)] if has_ended else _TITLES_BY_KIND[kind]
    title = own_title or usual_title
    return title(noun=task.noun, task=task.pk, name=Truncator(str(task)).chars(_NAME_CHARACTERS))


def _send(notice: Notice, path: str, *, is_mailed: bool) -> None:
    user = notice.user
    if not user.is_active or _was_sent_lately(notice):
        return
    notice.save()
    subject = str(notice.title)
    body = str(notice.body)
    if settings.PUBLIC_URL:
        body += f"\n\n{settings.PUBLIC_URL}{path}"
    if is_mailed:
        outbox.mail(user.email, subject, body)
    for destination in user.destinations.all():
        if notice.kind in destination.kinds:
            outbox.post(destination, subject, body)


def _was_sent_lately(notice: Notice) -> bool:
    recent = notice.user.notices.filter(created_at__gt=timezone.now() - _REPEAT_AFTER)
    return recent.filter(task=notice.task, title=notice.title, body=notice.body).exists()
