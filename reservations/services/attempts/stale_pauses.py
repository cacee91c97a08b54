"""Giving up the pauses that no longer serve their tasks."""

from dataclasses import replace
from datetime import datetime

from django.db.models import Q, QuerySet

import scheduler
from reservations.messages import Message, TaskMessage
from reservations.models import Host, Pause, State, Task
from reservations.services.attempts import pausing
from reservations.services.base import locks
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import estimates

# The rest after each doubles, so these take about a day.
_MAX_PUT_OFF_RESTORES = 15


def find_hosts(now: datetime) -> set[str]:
    """Return the ids of the hosts that have such a pause."""
    pauses = _candidates().select_related("task", "host")
    return {pause.host_id for pause in pauses if _find_cause(pause.task, pause.host, now)}


def give_up(locked_host: Host, now: datetime) -> None:
    for task in locks.waiting_paused_tasks(locked_host, _candidates()):
        if cause := _find_cause(task, locked_host, now):
            pausing.give_up(task, cause)


def _candidates() -> QuerySet[Pause]:
    could_go_elsewhere = Q(task__timing__resumable=True, task__state=State.SCHEDULED)
    return Pause.objects.filter(
        Q(task__reservation=None) | could_go_elsewhere | Q(put_off_count__gte=_MAX_PUT_OFF_RESTORES)
    )


def _find_cause(task: Task, host: Host, now: datetime) -> Message | None:
    if task.final:
        return TaskMessage.PAUSED_TASK_HAS_ENDED()
    if task.pause is None:
        return None
    if task.pause.put_off_count >= _MAX_PUT_OFF_RESTORES:
        return TaskMessage.CARD_NEVER_EMPTY(host=host.name)
    if task.timing.resumable:
        return TaskMessage.SOONER_ELSEWHERE(host=host.name) if _goes_on_sooner_from_files(task, now) else None
    if now > task.pause.must_be_booked_by:
        return TaskMessage.PAUSED_TOO_LONG(host=host.name, seconds=(now - task.pause.paused_at).total_seconds())
    fleet = fleet_cache.offered_fleet(now)
    if host.pk not in fleet or not fleet[host.pk].host.allows(scheduler_requests.request(task, {}, now)):
        return TaskMessage.HOST_CHANGED(host=host.name)
    return None


def _goes_on_sooner_from_files(task: Task, now: datetime) -> bool:
    """Going on from saved files means doing some work again, so another place has to be that much sooner."""
    if task.reservation is None:
        # A task gets a time for its next try only once the planner has found no place for it.
        return task.plan_at is not None
    unpaused_task = task.copy()
    unpaused_task.pause = None
    anywhere = scheduler_requests.request(unpaused_task, estimates.stored(task), now)
    sooner = replace(anywhere, start_by=task.reservation.starts_at.timestamp() - scheduler.SNAPSHOT_SECONDS)
    return scheduler.place(sooner, fleet_cache.fleet(now), now.timestamp()) is not None
