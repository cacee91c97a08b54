"""Stopping standby tasks in time for guaranteed ones. The planner books as if there were no standby tasks."""

from datetime import datetime

from gputide.core.reason_codes import Reason
from reservations.models import Host, Reservation
from reservations.services.attempts import causes, displacement
from reservations.services.base import locks
from reservations.services.base.clock import instant, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings
from scheduler.standby_eviction import SURPRISE_SECONDS, wanted_at

# The time that is allowed for the news of a stop to reach the host.
_DELIVERY_SECONDS = 30


def find_hosts_to_clear(now: datetime) -> set[str]:
    """Return the ids of the hosts on which a standby task may have to be evicted now. No lock is taken."""
    standby = Reservation.objects.filter(is_standby=True, stage__in=Reservation.OCCUPYING)
    rows = standby.values_list("host", "task", "task__timing__grace_seconds", "task__timing__warning_seconds")
    host_ids = set()
    longest_stop_seconds = 0
    for host_id, _, grace_seconds, warning_seconds in rows:
        host_ids.add(host_id)
        longest_stop_seconds = max(longest_stop_seconds, grace_seconds + warning_seconds)
    if not host_ids:
        return set()

    fleet = fleet_cache.fleet(now)
    lead_seconds = longest_stop_seconds + _DELIVERY_SECONDS
    ids_to_clear = set()
    for host_id in host_ids:
        if host_id not in fleet:
            continue
        calendar = fleet[host_id]
        look_until = now.timestamp() + lead_seconds + calendar.host.turnover_seconds
        if wanted_at(calendar, now.timestamp(), look_until):
            ids_to_clear.add(host_id)
    return ids_to_clear


def evict_for_guaranteed_tasks(locked_host: Host, now: datetime) -> None:
    """Stop or displace the standby tasks whose places will soon be needed."""
    host = locked_host
    standby = locks.reservations(host, is_standby=True, stage__in=Reservation.OCCUPYING)
    if not standby:
        return
    needed_at_by_task_id = wanted_at(fleet_cache.load_calendar(host, now), now.timestamp())
    for reservation in standby:
        if reservation.task_id in needed_at_by_task_id:
            gone_by = instant(needed_at_by_task_id[reservation.task_id] - host.turnover_seconds)
            _evict_if_due(reservation, gone_by, now)


def _evict_if_due(reservation: Reservation, gone_by: datetime, now: datetime) -> None:
    """Evict a task as late as possible, because the booking that needs its place may still move."""
    timing = reservation.task.timing
    grace = seconds(timing.grace_seconds)
    evict_at = gone_by - grace - seconds(timing.warning_seconds + _DELIVERY_SECONDS)
    if evict_at > now:
        return
    if reservation.stage == Reservation.Stage.PLANNED:
        bookings.displace(reservation, Reason.MADE_WAY, causes.explain(Reason.MADE_WAY, reservation.host))
        return
    shortest_grace = min(grace, seconds(SURPRISE_SECONDS))
    kill_by = max(gone_by, now + shortest_grace)
    if kill_by < reservation.kill_by:
        stop_by = max(now, kill_by - grace)
        displacement.stop(reservation, stop_by, kill_by, Reason.MADE_WAY)
