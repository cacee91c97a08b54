"""Everything that happens because time has passed. It reads only rows, so it may run twice, even at once."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage, TaskMessage
from reservations.models import Host, Reservation
from reservations.services.accounting import unused_gpus
from reservations.services.attempts import (
    finishing,
    missed_starts,
    standby_eviction,
    stop_warnings,
)
from reservations.services.base import liveness, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import contained
from reservations.services.lent_time import host_losses
from reservations.services.notices import notifying
from reservations.services.planning import bookings, lengthening, passes

_PLANNED, _GRANTED, _ENDED = Reservation.Stage.PLANNED, Reservation.Stage.GRANTED, Reservation.Stage.ENDED
# A host that reboots at noon should not cost tonight's tasks their places.
_LEAVE_OFFLINE_HOST = timedelta(minutes=5)
# A host that is a little late asks for its grant anyway, and that makes room if it can.
_LATE = timedelta(seconds=20)

Step = Callable[[Host, datetime], None]


def sweep() -> None:
    now = timezone.now()
    liveness.beat(liveness.SWEEP)
    if not passes.is_due():
        liveness.beat(liveness.PLANNER)
    reservations = locks.open_reservations()
    running = reservations.filter(stage=_GRANTED, host__online=True, stop_reason="", is_standby=False)
    running = running.select_related(*Reservation.TASK_DETAILS, "host")
    for reservation in running.filter(
        Q(task__timing__time_seconds=None) | Q(task__timing__resumable=True) | ~Q(paced_end=None)
    ):
        with contained(f"Task {reservation.task_id}"):
            lengthening.run_on(reservation)
    _on_hosts(standby_eviction.hosts_due(now), standby_eviction.make_way)
    stop_warnings.warn_of_stops(now)
    unused_gpus.tell_borrowers(now)
    # Hosts cannot be heard while no web server listens, and that silence must not be held against them.
    if web := liveness.alive(liveness.WEB):
        listened = web.at - web.since
        if listened > seconds(settings.HOST_OFFLINE_SECONDS):
            silent = Host.objects.filter(online=True, seen_at__lt=web.at - seconds(settings.HOST_OFFLINE_SECONDS))
            _on_hosts(silent.values_list("pk", flat=True), _mark_offline)
        if listened > seconds(settings.HOST_LOST_SECONDS):
            lost = reservations.filter(host__seen_at__lt=web.at - seconds(settings.HOST_LOST_SECONDS))
            _on_hosts(lost.exclude(stage=_PLANNED).values_list("host", flat=True), _give_up)
    stranded = reservations.filter(stage=_PLANNED, host__online=False, starts_at__lt=now + _LEAVE_OFFLINE_HOST)
    _on_hosts(stranded.values_list("host", flat=True), _leave_offline_host)
    _on_hosts(reservations.filter(stage=_PLANNED, starts_at__lt=now - _LATE).values_list("host", flat=True), _late)


def _on_hosts(host_ids: Iterable[str], step: Step) -> None:
    """Each step checks again under the lock, and one host's failure does not hold up the others."""
    for host_id in sorted(set(host_ids)):
        with contained(f"Host {host_id}"), locks.host(host_id) as host:
            step(host, timezone.now())


def _is_silent(host: Host, now: datetime, limit_seconds: int) -> bool:
    return host.seen_at is not None and now - host.seen_at > seconds(limit_seconds)


def _mark_offline(host: Host, now: datetime) -> None:
    if host.online and _is_silent(host, now, settings.HOST_OFFLINE_SECONDS):
        host.online = False
        host_losses.note(host, now)
        wakeups.host_changed(host)
        notifying.alert(host, "offline", HostMessage.AGENT_SILENT())


def _give_up(host: Host, now: datetime) -> None:
    if _is_silent(host, now, settings.HOST_LOST_SECONDS):
        _mark_offline(host, now)
        for reservation in locks.reservations(host, stage__in=[_GRANTED, _ENDED]):
            if not finishing.is_worth_waiting_for(reservation, now):
                finishing.give_up(reservation)


def _leave_offline_host(host: Host, now: datetime) -> None:
    if not host.online:
        for reservation in locks.reservations(host, stage=_PLANNED, starts_at__lt=now + _LEAVE_OFFLINE_HOST):
            bookings.displace(reservation, Reason.HOST_OFFLINE, TaskMessage.HOST_WENT_OFFLINE(host=host.name))


def _late(host: Host, now: datetime) -> None:
    for reservation in locks.reservations(host, stage=_PLANNED, starts_at__lt=now - _LATE):
        task = reservation.task
        may_still_begin = task.is_hold and task.timing.start_at and now < reservation.stop_by
        allowed = task.launch_allowance + sum(task.program.dataset_seconds.values()) * task.standby
        if now > reservation.starts_at + seconds(allowed) + _LATE and not may_still_begin:
            missed_starts.book_late_again(reservation, now)
