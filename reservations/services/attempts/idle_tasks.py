"""Releasing an interactive task that sits idle while others wait for its host. Its user is warned first."""

from dataclasses import replace
from datetime import datetime

from django.conf import settings
from django.db.models import Q

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Notice, Reservation, State, Task
from reservations.services.attempts import grants
from reservations.services.base import events, locks
from reservations.services.base.clock import seconds
from reservations.services.base.errors import skipped_on_failure
from reservations.services.lent_time import fleet_cache
from reservations.services.notices import notifying
from reservations.services.planning import scheduler_requests
from reservations.services.states import task_states

# After its warning, a task has this share of the idle time again.
_NOTICE_SHARE = 1 / 3
_MAX_CONSIDERED_TASKS = 200


def warn_or_release(now: datetime) -> None:
    is_idle_or_warned = Q(idle_since__lte=now - seconds(settings.IDLE_SECONDS)) | ~Q(idle_release_at=None)
    running = locks.open_reservations().filter(stage=Reservation.Stage.GRANTED, stop_reason="", host__online=True)
    for task_id in running.filter(is_idle_or_warned, task__is_interactive=True).values_list("task", flat=True):
        with skipped_on_failure(f"Task {task_id}"), locks.task(task_id) as task:
            if task.reservation and task.reservation.stage == Reservation.Stage.GRANTED:
                _act(task.reservation, now)


def _act(reservation: Reservation, now: datetime) -> None:
    task = reservation.task
    idle_since = reservation.idle_since
    is_idle = idle_since is not None and now - idle_since >= seconds(settings.IDLE_SECONDS)
    if not is_idle or not _is_in_the_way(reservation, now):
        if reservation.idle_release_at:
            reservation.idle_release_at = None
            reservation.save()
    elif reservation.idle_release_at is None:
        notice_seconds = settings.IDLE_SECONDS * _NOTICE_SHARE
        reservation.idle_release_at = now + seconds(notice_seconds)
        reservation.save()
        message = TaskMessage.IDLE_WHILE_OTHERS_WAIT(seconds=notice_seconds)
        events.record(task, "idle", message)
        notifying.tell_borrower(task, Notice.Kind.STOPPING, message)
    elif now >= reservation.idle_release_at:
        grants.shorten(reservation, now, now + seconds(task.timing.grace_seconds), Reason.IDLE)
        task_states.move(task, task.state, Reason.IDLE, TaskMessage.RELEASED_AS_IDLE())


def _is_in_the_way(reservation: Reservation, now: datetime) -> bool:
    """Whether a task that could start now is waiting, and could run on this host."""
    is_waiting = Q(state=State.PENDING) | Q(state=State.SCHEDULED, reservation__starts_at__gt=now)
    may_start = Q(timing__not_before=None) | Q(timing__not_before__lte=now)
    waiting = Task.objects.filter(is_waiting, may_start, standby=False, array_size=0, timing__start_at=None)
    waiting = waiting.filter(Q(resources__only_host=None) | Q(resources__only_host=reservation.host_id))
    # One that the planner has not seen yet may start at once, and one that a quota stops gains nothing.
    waiting = waiting.exclude(ready_at=None).exclude(reason=Reason.SUBMITTED).exclude(reason__startswith="quota")
    fleet = fleet_cache.offered_fleet(now)
    for task in waiting.select_related(*Task.DETAILS)[:_MAX_CONSIDERED_TASKS]:
        on_this_host = replace(scheduler_requests.request(task, {}, now), host=reservation.host_id)
        if scheduler.never_fits(on_this_host, fleet) is None:
            return True
    return False
