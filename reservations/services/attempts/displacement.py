"""Stopping or moving the tasks that no longer fit after a host has lost capacity. The caller holds the host's lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from django.db import transaction
from django.utils import timezone

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage, Message, NoticeMessage, TaskMessage
from reservations.models import Gpu, Host, Notice, Reservation, Task
from reservations.services.accounting import metering
from reservations.services.attempts import causes, grants
from reservations.services.base import locks
from reservations.services.base.clock import instant, seconds
from reservations.services.lent_time import availability, fleet_cache
from reservations.services.notices import notifying
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.states import task_states


@contextmanager
def lock_host_for_change(host_id: str, *, dry_run: bool = False) -> Iterator[Host]:
    """Lock a host in order to change what it lends, and first record the time that it has lent so far.

    A dry run makes the real change and rolls it back, so a preview cannot differ from the change itself.
    """
    with locks.host(host_id) as host:
        metering.record_lent_time(host, timezone.now())
        yield host
        if dry_run:
            transaction.set_rollback(True)


def displace_misfits(host: Host, reason: Reason, cause: Message, now: datetime) -> list[Task]:
    """Displace the planned reservations that no longer fit, and return their tasks.

    Where two compete for a place, the earlier one keeps it. Running standby tasks that no longer fit are stopped.
    """
    standby_reason = Reason.RECLAIMED if reason == Reason.RECLAIMED else Reason.NO_LONGER_LENT
    _stop_standby_misfits(host, standby_reason, now)
    planned = locks.reservations(host, stage=Reservation.Stage.PLANNED)
    if not planned:
        return []

    # Take all of them off the calendar, and then put back each one that fits.
    calendar = fleet_cache.load_calendar(host, now)
    for reservation in planned:
        calendar = calendar.without(reservation.task_id)
    displaced_tasks = []
    for reservation in planned:
        booking = fleet_cache.to_booking(reservation)
        # A standby task needs only lent time, because it is evicted when another task needs its place.
        space = calendar.emptied if reservation.is_standby else calendar
        still_fits = space.fits(booking, now.timestamp()) and _is_allowed_on(calendar.host, reservation.task, now)
        if not still_fits:
            bookings.displace(reservation, reason, cause)
            displaced_tasks.append(reservation.task)
        elif not reservation.is_standby:
            calendar = calendar.plus(booking)
    return displaced_tasks


def _stop_standby_misfits(host: Host, reason: Reason, now: datetime) -> None:
    """Stop the running standby tasks that the host no longer lends to.

    A guaranteed task is left to use up its reservation. A standby task is not, as its own lasts to the window's end.
    """
    running = locks.reservations(host, stage=Reservation.Stage.GRANTED, is_standby=True)
    if not running:
        return
    empty_calendar = fleet_cache.load_calendar(host, now).emptied
    for reservation in running:
        task = reservation.task
        lent_until = empty_calendar.free_until(fleet_cache.to_booking(reservation), now.timestamp())
        if lent_until > now.timestamp() and _is_allowed_on(empty_calendar.host, task, now):
            continue
        stop_by = now + seconds(task.timing.warning_seconds)
        kill_by = stop_by + seconds(task.timing.grace_seconds)
        stop(reservation, stop_by, kill_by, reason)


def _is_allowed_on(host: scheduler.Host, task: Task, now: datetime) -> bool:
    return host.allows(scheduler_requests.request(task, {}, now))


def enforce_windows(host: Host, now: datetime) -> list[Task]:
    """Fit a host's reservations into its changed windows, and return the tasks that lose time or their places."""
    stopped_tasks = _stop_tasks_within_lent_time(host, now)
    cause = causes.explain(Reason.WINDOW_WITHDRAWN, host)
    displaced_tasks = displace_misfits(host, Reason.WINDOW_WITHDRAWN, cause, now)
    return stopped_tasks + displaced_tasks


def _stop_tasks_within_lent_time(host: Host, now: datetime) -> list[Task]:
    granted = locks.reservations(host, stage=Reservation.Stage.GRANTED)
    gpu_uuids = {gpu.uuid for gpu in host.gpus.all()}.union(*(reservation.gpu_uuids for reservation in granted))
    # Reclaims are left out here. Each has already stopped its tasks in its own way, and a drain lets them finish.
    lent_spans = availability.published(host, gpu_uuids, availability.planning_range(now))

    stopped_tasks = []
    for reservation in granted:
        spans_by_gpu = lent_spans
        if reservation.task.is_cpu_task:
            # A reclaim has spared it only because of the other GPUs, so now the reclaimed ones do not count for it.
            spans_by_gpu = availability.available(host, gpu_uuids, availability.planning_range(now))
        lent_end = availability.lent_until(reservation, spans_by_gpu, now)
        if lent_end >= reservation.ends_at.timestamp():
            continue
        kill_by = max(now, instant(lent_end) - seconds(host.turnover_seconds))
        stop_by = max(now, kill_by - seconds(reservation.task.timing.grace_seconds))
        loses_run_time = stop(reservation, stop_by, kill_by, Reason.WINDOW_WITHDRAWN)
        if loses_run_time:
            stopped_tasks.append(reservation.task)
    return stopped_tasks


def stop(reservation: Reservation, stop_by: datetime, kill_by: datetime, reason: Reason) -> bool:
    """Bring a running task's stop forward, and return whether that costs it run time. If so, its borrower is told."""
    task = reservation.task
    loses_run_time = grants.shorten(reservation, stop_by, kill_by, reason)
    if loses_run_time and not task.cancel_requested:
        cause = causes.explain(reason, reservation.host)
        is_paused = reservation.has_time_to_pause and reason in grants.STOP_REASONS_THAT_ALLOW_A_PAUSE
        words = TaskMessage.PAUSING_EARLY if is_paused else TaskMessage.STOPPING_EARLY
        task_states.move(task, task.state, reason, words(cause=cause))
        if is_paused:
            message = NoticeMessage.PAUSED_EARLY_BY(cause=cause, stop=reservation.reserved_until)
            notifying.tell_borrower(task, Notice.Kind.STOPPING, message, title=NoticeMessage.TITLE_PAUSING)
        # A task that stops at once needs no notice, because the one of its end follows immediately.
        elif stop_by > timezone.now() and not task.standby:
            message = NoticeMessage.STOPPED_EARLY_AT(cause=cause, stop=reservation.reserved_until)
            notifying.tell_borrower(task, Notice.Kind.STOPPING, message)
    return loses_run_time


def leave_faulty_gpus(host: Host, now: datetime) -> None:
    """Stop or move every task on a withdrawn GPU. A task that crashes there is not to blame, and starts again."""
    faulty_uuids = set(host.gpus.filter(status=Gpu.Status.WITHDRAWN).values_list("uuid", flat=True))
    if not faulty_uuids:
        return
    for reservation in locks.reservations(host, stage__in=Reservation.OCCUPYING):
        if faulty_uuids.isdisjoint(reservation.gpu_uuids):
            continue
        if reservation.stage == Reservation.Stage.PLANNED:
            bookings.displace(reservation, Reason.GPU_FAULT, causes.explain(Reason.GPU_FAULT, host))
        else:
            kill_by = now + seconds(reservation.task.timing.grace_seconds)
            stop(reservation, now, kill_by, Reason.GPU_FAULT)


def vacate_busy_gpus(host: Host, now: datetime) -> None:
    """Move the tasks that are due on a GPU that someone else is using. That person's processes are left alone.

    A hold begins all the same, because it may well be its holder who is using the GPU.
    """
    busy_by_uuid = {gpu.uuid: gpu for gpu in host.gpus.exclude(status=Gpu.Status.OK)}
    if not busy_by_uuid:
        return
    due = locks.reservations(host, stage=Reservation.Stage.PLANNED, starts_at__lte=now, task__is_hold=False)
    for reservation in due:
        busy_gpus = [busy_by_uuid[uuid] for uuid in reservation.gpu_uuids if uuid in busy_by_uuid]
        if busy_gpus:
            _displace_from_busy_gpu(reservation, busy_gpus[0])


def _displace_from_busy_gpu(reservation: Reservation, gpu: Gpu) -> None:
    host = reservation.host
    if gpu.status == Gpu.Status.BUSY:
        to_owners = HostMessage.GPU_IN_USE_IN_LENT_TIME(index=gpu.index, task=reservation.task_id)
        to_borrower = TaskMessage.GPU_IN_USE(host=host.name)
    else:
        to_owners = HostMessage.GPU_NOT_SHOWN_IDLE_IN_LENT_TIME(index=gpu.index, task=reservation.task_id)
        to_borrower = TaskMessage.GPU_NOT_SHOWN_IDLE(host=host.name)
    notifying.alert_owners(host, "gpu_busy", to_owners)
    bookings.displace(reservation, Reason.GPU_BUSY, to_borrower)
