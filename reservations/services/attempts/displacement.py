"""Bringing reservations back in line after a host has lost capacity. The caller holds the host's lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from gputide.core.reason_codes import Reason
from gputide.core.spans import reach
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
def changing(host_id: str, *, dry_run: bool = False) -> Iterator[Host]:
    """Lock a host for a change. A preview makes the real change and rolls it back, so the two cannot differ."""
    with locks.host(host_id) as host:
        metering.tally(host, timezone.now())
        yield host
        if dry_run:
            transaction.set_rollback(True)


def displace_misfits(host: Host, reason: Reason, cause: Message, now: datetime) -> list[Task]:
    """Displace the planned reservations that no longer fit. Earlier ones keep their places first."""
    _dismiss_standby(host, reason if reason == Reason.RECLAIMED else Reason.NO_LONGER_LENT, now)
    planned = locks.reservations(host, stage=Reservation.Stage.PLANNED)
    if not planned:
        return []
    calendar, displaced = fleet_cache.one(host, now), []
    for reservation in planned:
        calendar = calendar.without(reservation.task_id)
    for reservation in planned:
        booking = fleet_cache.booking(reservation)
        fits = (calendar.emptied if reservation.is_standby else calendar).fits(booking, now.timestamp())
        if not (fits and calendar.host.allows(scheduler_requests.request(reservation.task, {}, now))):
            bookings.displace(reservation, reason, cause)
            displaced.append(reservation.task)
        elif not reservation.is_standby:
            calendar = calendar.plus(booking)
    return displaced


def _dismiss_standby(host: Host, reason: Reason, now: datetime) -> None:
    """A guaranteed task may use up its reservation, but a standby task's would last as long as the window."""
    if not (running := locks.reservations(host, stage=Reservation.Stage.GRANTED, is_standby=True)):
        return
    lent_out, moment = fleet_cache.one(host, now).emptied, now.timestamp()
    for row in running:
        is_lent = lent_out.free_until(fleet_cache.booking(row), moment) > moment
        if not (is_lent and lent_out.host.allows(scheduler_requests.request(row.task, {}, now))):
            stop_by = now + seconds(row.task.timing.warning_seconds)
            stop(row, stop_by, stop_by + seconds(row.task.timing.grace_seconds), reason)


def enforce_windows(host: Host, now: datetime) -> list[Task]:
    """After windows have changed: end running tasks inside what is still lent, and displace planned ones."""
    reason = Reason.WINDOW_WITHDRAWN
    running = [row for row in locks.reservations(host, stage=Reservation.Stage.GRANTED) if row.gpu_uuids]
    # Reclaims are left out here: each has stopped its tasks in its own way, and a drain lets them finish.
    uuids = {uuid for reservation in running for uuid in reservation.gpu_uuids}
    published = availability.published(host, uuids, availability.planning_range(now))
    stopped = []
    for reservation in running:
        lent_until = instant(min(reach(published[uuid], now.timestamp()) for uuid in reservation.gpu_uuids))
        if lent_until < reservation.ends_at:
            kill_by = max(now, lent_until - seconds(host.turnover_seconds))
            if stop(reservation, max(now, kill_by - seconds(reservation.task.timing.grace_seconds)), kill_by, reason):
                stopped.append(reservation.task)
    return stopped + displace_misfits(host, reason, causes.explain(reason, host), now)


def stop(reservation: Reservation, stop_by: datetime, kill_by: datetime, reason: Reason) -> bool:
    """Cut a running task's time short, and tell its borrower."""
    task = reservation.task
    cut = grants.shorten(reservation, stop_by, kill_by, reason)
    if cut and not task.cancel_requested:
        cause = causes.explain(reason, reservation.host)
        task_states.move(task, task.state, reason, TaskMessage.STOPPING_EARLY(cause=cause))
        # With no time to go, the news of its end comes in the same breath.
        if stop_by > timezone.now() and not task.standby:
            notifying.tell(
                task, Notice.Kind.STOPPING, NoticeMessage.STOPPED_EARLY_AT(cause=cause, stop=reservation.reserved_until)
            )
    return cut


def leave_faulty_gpus(host: Host, now: datetime) -> None:
    """Stop or move whatever is on a withdrawn card. A task that crashes there is not to blame, and starts again."""
    faulty = set(host.gpus.filter(status=Gpu.Status.WITHDRAWN).values_list("uuid", flat=True))
    for reservation in locks.reservations(host, stage__in=Reservation.OCCUPYING) if faulty else ():
        if faulty.isdisjoint(reservation.gpu_uuids):
            continue
        if reservation.stage == Reservation.Stage.PLANNED:
            bookings.displace(reservation, Reason.GPU_FAULT, causes.explain(Reason.GPU_FAULT, host))
        else:
            stop(reservation, now, now + seconds(reservation.task.timing.grace_seconds), Reason.GPU_FAULT)


def vacate_busy_gpus(host: Host, now: datetime) -> None:
    """Move tasks that are due on a card that someone else is using. That someone is left alone.

    A hold begins all the same, since it may well be its holder who is there.
    """
    busy = {gpu.uuid: gpu for gpu in host.gpus.exclude(status=Gpu.Status.OK)}
    if not busy:
        return
    for reservation in locks.reservations(
        host, stage=Reservation.Stage.PLANNED, starts_at__lte=now, task__is_hold=False
    ):
        if gpu := next((busy[uuid] for uuid in reservation.gpu_uuids if uuid in busy), None):
            if gpu.status == Gpu.Status.BUSY:
                to_owners = HostMessage.GPU_IN_USE_IN_LENT_TIME(index=gpu.index, task=reservation.task_id)
                to_borrower = TaskMessage.GPU_IN_USE(host=host.name)
            else:
                to_owners = HostMessage.GPU_NOT_SHOWN_IDLE_IN_LENT_TIME(index=gpu.index, task=reservation.task_id)
                to_borrower = TaskMessage.GPU_NOT_SHOWN_IDLE(host=host.name)
            notifying.alert(host, "gpu_busy", to_owners)
            bookings.displace(reservation, Reason.GPU_BUSY, to_borrower)
