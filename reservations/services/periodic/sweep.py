"""The periodic pass that does everything that is due because time has passed.

A sweep finds its work in the database alone, and checks it again under a lock. So it may run twice, even at once.
"""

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
    idle_tasks,
    missed_starts,
    stale_pauses,
    standby_eviction,
    stop_warnings,
)
from reservations.services.base import disk_reserve, liveness, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import skipped_on_failure
from reservations.services.lent_time import host_losses
from reservations.services.notices import notifying
from reservations.services.people import closing
from reservations.services.planning import bookings, passes, running_on

Stage = Reservation.Stage

# A task leaves an offline host only this long before its start, so a reboot at noon does not move tonight's tasks.
_LEAVE_OFFLINE_HOST_BEFORE_START = timedelta(minutes=5)
# A host that is less late than this is left to ask for its grant, which makes up for the delay if it can.
_TOLERATED_LATENESS = timedelta(seconds=20)


def sweep() -> None:
    """Act on every deadline that has come near or has passed."""
    now = timezone.now()
    disk_reserve.release_ballast_if_full()
    disk_reserve.restore_ballast()
    _record_signs_of_life()
    _lengthen_running_tasks()
    _evict_standby_tasks(now)
    stop_warnings.warn_of_stops(now)
    unused_gpus.tell_borrowers(now)
    idle_tasks.warn_or_release(now)
    _handle_silent_hosts()
    _move_tasks_off_offline_hosts(now)
    closing.clear_withdrawn_hosts()
    _handle_missed_starts(now)
    _for_each_host(stale_pauses.find_hosts(now), stale_pauses.give_up)


def _record_signs_of_life() -> None:
    liveness.renew_pulse(liveness.SWEEP)
    # A planner that has no work does not run, and must not be taken for one that is stuck.
    if not passes.is_due():
        liveness.renew_pulse(liveness.PLANNER)


def _lengthen_running_tasks() -> None:
    """Look at the running tasks that could get more time, and at those that could be warned that they are too slow."""
    running = locks.open_reservations().filter(stage=Stage.GRANTED, host__online=True, stop_reason="", is_standby=False)
    has_predicted_time = Q(task__timing__time_seconds=None)
    runs_in_pieces = Q(task__timing__resumable=True) | Q(pause_mib__gt=0)
    has_known_pace = ~Q(paced_end=None)
    candidates = running.filter(has_predicted_time | runs_in_pieces | has_known_pace)
    for unlocked_reservation in candidates.select_related(*Reservation.TASK_DETAILS, "host"):
        with skipped_on_failure(f"Task {unlocked_reservation.task_id}"):
            running_on.lengthen_or_warn(unlocked_reservation)


def _evict_standby_tasks(now: datetime) -> None:
    _for_each_host(standby_eviction.find_hosts_to_clear(now), standby_eviction.evict_for_guaranteed_tasks)


def _handle_silent_hosts() -> None:
    """Mark silent hosts as offline, and give up on their attempts after a longer silence.

    No host can be heard while no web server listens, so only the time in which one has listened counts as silence.
    """
    web_server = liveness.find_live_pulse(liveness.WEB)
    if web_server is None:
        return
    time_listened = web_server.at - web_server.since

    offline_after = seconds(settings.HOST_OFFLINE_SECONDS)
    if time_listened > offline_after:
        silent_hosts = Host.objects.filter(online=True, seen_at__lt=web_server.at - offline_after)
        _for_each_host(silent_hosts.values_list("pk", flat=True), _mark_offline)

    lost_after = seconds(settings.HOST_LOST_SECONDS)
    if time_listened > lost_after:
        on_lost_hosts = locks.open_reservations().filter(host__seen_at__lt=web_server.at - lost_after)
        begun = on_lost_hosts.exclude(stage=Stage.PLANNED)
        _for_each_host(begun.values_list("host", flat=True), _give_up_on_attempts)


def _mark_offline(host: Host, now: datetime) -> None:
    if host.online and _is_silent(host, now, settings.HOST_OFFLINE_SECONDS):
        host.online = False
        host_losses.record(host, now)
        wakeups.host_changed(host)
        notifying.alert_owners(host, "offline", HostMessage.AGENT_SILENT())


def _give_up_on_attempts(host: Host, now: datetime) -> None:
    if not _is_silent(host, now, settings.HOST_LOST_SECONDS):
        return
    _mark_offline(host, now)
    for reservation in locks.reservations(host, stage__in=[Stage.GRANTED, Stage.ENDED]):
        if not finishing.is_worth_waiting_for(reservation, now):
            finishing.give_up(reservation)


def _is_silent(host: Host, now: datetime, limit_seconds: int) -> bool:
    return host.seen_at is not None and now - host.seen_at > seconds(limit_seconds)


def _move_tasks_off_offline_hosts(now: datetime) -> None:
    stranded = locks.open_reservations().filter(
        stage=Stage.PLANNED, host__online=False, starts_at__lt=now + _LEAVE_OFFLINE_HOST_BEFORE_START
    )
    _for_each_host(stranded.values_list("host", flat=True), _displace_stranded_tasks)


def _displace_stranded_tasks(host: Host, now: datetime) -> None:
    if host.online:
        return
    soon = now + _LEAVE_OFFLINE_HOST_BEFORE_START
    for reservation in locks.reservations(host, stage=Stage.PLANNED, starts_at__lt=soon):
        bookings.displace(reservation, Reason.HOST_OFFLINE, TaskMessage.HOST_WENT_OFFLINE(host=host.name))


def _handle_missed_starts(now: datetime) -> None:
    late = locks.open_reservations().filter(stage=Stage.PLANNED, starts_at__lt=now - _TOLERATED_LATENESS)
    _for_each_host(late.values_list("host", flat=True), _book_late_tasks_again)


def _book_late_tasks_again(host: Host, now: datetime) -> None:
    for reservation in locks.reservations(host, stage=Stage.PLANNED, starts_at__lt=now - _TOLERATED_LATENESS):
        if _has_missed_its_start(reservation, now):
            missed_starts.book_late_again(reservation, now)


def _has_missed_its_start(reservation: Reservation, now: datetime) -> bool:
    task = reservation.task
    if task.is_hold and task.timing.start_at and now < reservation.stop_by:
        return False  # A hold for an exact time may begin at any moment before its end.
    allowed_seconds = task.launch_allowance
    if task.standby:
        # A standby task is booked to start at once, so its host has had no time to fetch its data sets.
        allowed_seconds += sum(task.program.dataset_seconds.values())
    return now > reservation.starts_at + seconds(allowed_seconds) + _TOLERATED_LATENESS


def _for_each_host(host_ids: Iterable[str], step: Callable[[Host, datetime], None]) -> None:
    """Run `step` on each host under its lock. A failure on one host does not hold up the others.

    The hosts were chosen with no lock held, so `step` has to check its condition again.
    """
    for host_id in sorted(set(host_ids)):
        with skipped_on_failure(f"Host {host_id}"), locks.host(host_id) as host:
            step(host, timezone.now())
