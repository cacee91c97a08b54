"""Stopping standby tasks in time for guaranteed ones. Planning books over them as if they were not there."""

from datetime import datetime

import scheduler
from gputide.core.reason_codes import Reason
from reservations.models import Host, Reservation
from reservations.services.attempts import causes, displacement
from reservations.services.base import locks
from reservations.services.base.clock import instant, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings
from scheduler.standby_eviction import SURPRISE_SECONDS, wanted_at

_LEAD_SECONDS = 30  # for the word to reach the host


def hosts_due(now: datetime) -> set[str]:
    """Found with no lock."""
    rows = Reservation.objects.filter(is_standby=True, stage__in=Reservation.OCCUPYING)
    notices = list(rows.values_list("host", "task", "task__timing__grace_seconds", "task__timing__warning_seconds"))
    fleet, moment = fleet_cache.fleet(now) if notices else scheduler.Fleet(), now.timestamp()
    longest = max((grace + warning for _, _, grace, warning in notices), default=0) + _LEAD_SECONDS
    calendars = (fleet[pk] for pk in {host_id for host_id, *_ in notices} if pk in fleet)
    return {c.host.id for c in calendars if wanted_at(c, moment, moment + longest + c.host.turnover_seconds)}


def make_way(locked_host: Host, now: datetime) -> None:
    """A stop is set as late as may be, since the booking behind it may yet move."""
    host = locked_host
    if not (rows := locks.reservations(host, is_standby=True, stage__in=Reservation.OCCUPYING)):
        return
    wanted = wanted_at(fleet_cache.one(host, now), now.timestamp())
    for row in (row for row in rows if row.task_id in wanted):
        gone_by, grace = instant(wanted[row.task_id] - host.turnover_seconds), seconds(row.task.timing.grace_seconds)
        if gone_by - grace - seconds(row.task.timing.warning_seconds + _LEAD_SECONDS) > now:
            continue
        if row.stage == Reservation.Stage.PLANNED:
            bookings.displace(row, Reason.MADE_WAY, causes.explain(Reason.MADE_WAY, host))
            continue
        kill_by = max(gone_by, now + min(grace, seconds(SURPRISE_SECONDS)))
        if kill_by < row.kill_by:
            displacement.stop(row, max(now, kill_by - grace), kill_by, Reason.MADE_WAY)
