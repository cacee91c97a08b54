"""Loading hosts and their bookings in the scheduler's form, and caching them in each process."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Max, Prefetch, Sum, prefetch_related_objects

import scheduler
from gputide.core.units import HOUR, MINUTE
from reservations.models import Gpu, Host, Pause, Reclaim, Reservation, TaskResources
from reservations.services.lent_time import availability, host_losses

# Even a host that has not changed is read again this often, so that its lent time keeps reaching past the horizon.
_CALENDAR_LIFETIME_SECONDS = HOUR
_OFFER_LIFETIME_SECONDS = MINUTE
_TASK_MIX_LIFETIME_SECONDS = 10 * MINUTE
_BOOKING_COLUMNS = (
    "task_id",
    "host_id",
    "gpu_uuids",
    "gpu_kind",
    "cpus",
    "memory_mib",
    "starts_at",
    "ends_at",
    "run_seconds",
    "gpu_share_mib",
    "user_id",
    "pause_seconds",
    "pause_mib",
)


class _Versions(NamedTuple):
    id: str
    version: int
    offer_version: int


class _CachedCalendar(NamedTuple):
    host_version: int
    offer_version: int
    expires_at: float
    calendar: scheduler.Calendar


class _CachedOffer(NamedTuple):
    fingerprint: object
    """This changes whenever a host is added or changes what it offers."""
    read_at: datetime
    fleet: scheduler.Fleet


_calendars_by_host: dict[str, _CachedCalendar] = {}
_offer: _CachedOffer | None = None


def fleet(now: datetime) -> scheduler.Fleet:
    """Return every host with its bookings. Only what has changed since the last call is read again."""
    rows = Host.objects.filter(removed_at=None).order_by("created_at").values_list("pk", "version", "offer_version")
    calendars = _current_calendars([_Versions(*row) for row in rows], now)
    return scheduler.Fleet(calendars, usual_tasks(now.timestamp() // _TASK_MIX_LIFETIME_SECONDS))


def load_locked(locked_hosts: Iterable[Host], now: datetime) -> scheduler.Fleet:
    """Return these hosts with their bookings. The caller has made no change that their versions do not show yet."""
    versions = [_Versions(host.pk, host.version, host.offer_version) for host in locked_hosts]
    return scheduler.Fleet(_current_calendars(versions, now))


def _current_calendars(hosts: Sequence[_Versions], now: datetime) -> list[scheduler.Calendar]:
    moment = now.timestamp()
    calendars = {}
    with_stale_bookings = []
    ids_with_stale_offer = []
    for host in hosts:
        cached = _calendars_by_host.get(host.id)
        is_young = cached and 0 < cached.expires_at - moment <= _CALENDAR_LIFETIME_SECONDS
        if not cached or not is_young or cached.offer_version != host.offer_version:
            ids_with_stale_offer.append(host.id)
        elif cached.host_version != host.version:
            with_stale_bookings.append(cached.calendar.host)
        else:
            calendars[host.id] = cached.calendar

    offers = with_stale_bookings + _load_offers(ids_with_stale_offer, now)
    reloaded = {calendar.host.id: calendar for calendar in _add_bookings(offers)}
    if not connection.in_atomic_block:  # What a transaction sees may yet be rolled back.
        # Versions were read first, so a host that changes meanwhile is filed under an old one and read again next time.
        for host in hosts:
            if host.id in reloaded:
                expires_at = _next_expiry(host.id, moment)
                cached = _CachedCalendar(host.version, host.offer_version, expires_at, reloaded[host.id])
                _calendars_by_host[host.id] = cached
    calendars.update(reloaded)
    return [calendars[host.id] for host in hosts]


def offered_fleet(now: datetime) -> scheduler.Fleet:
    """Return every host, with bookings that may be out of date. That is enough to tell what could never run."""
    global _offer
    fingerprint = Host.objects.aggregate(Sum("offer_version"), Max("created_at"))
    cached = _offer
    if cached is not None and cached.fingerprint == fingerprint:
        age_seconds = (now - cached.read_at).total_seconds()
        if 0 <= age_seconds < _OFFER_LIFETIME_SECONDS:
            return cached.fleet
    fresh_fleet = fleet(now)
    _offer = None if connection.in_atomic_block else _CachedOffer(fingerprint, now, fresh_fleet)
    return fresh_fleet


def load_calendar(locked_host: Host, now: datetime) -> scheduler.Calendar:
    """Read one host and its bookings from the database, without the cache."""
    return load([locked_host.pk], now)[locked_host.pk]


def load(host_ids: Iterable[str], now: datetime) -> scheduler.Fleet:
    """Read these hosts and their bookings from the database, without the cache."""
    return scheduler.Fleet(_add_bookings(_load_offers(list(host_ids), now)))


def _load_offers(host_ids: Sequence[str], now: datetime) -> list[scheduler.Host]:
    """Read what these hosts lend, and to whom."""
    if not host_ids:
        return []
    reclaims_in_force = Prefetch("reclaims", Reclaim.objects.in_force())
    query = Host.objects.filter(pk__in=host_ids).select_related("owner").defer("readings")
    hosts = list(query.prefetch_related("gpus", "windows", reclaims_in_force))
    prefetch_related_objects([host for host in hosts if host.holds], "accounts")
    return [_to_scheduler_host(host, now) for host in hosts]


def _add_bookings(hosts: Sequence[scheduler.Host]) -> list[scheduler.Calendar]:
    if not hosts:
        return []
    guaranteed_by_host: dict[str, list[scheduler.Booking]] = defaultdict(list)
    standby_by_host: dict[str, list[scheduler.Booking]] = defaultdict(list)
    occupying = Reservation.objects.filter(host__in=[host.id for host in hosts], stage__in=Reservation.OCCUPYING)
    for reservation in occupying.values_list(*_BOOKING_COLUMNS, "is_standby", named=True):
        bookings_by_host = standby_by_host if reservation.is_standby else guaranteed_by_host
        bookings_by_host[reservation.host_id].append(to_booking(reservation))

    paused_mib_by_host: dict[str, dict[str, int]] = defaultdict(dict)
    for pause in Pause.objects.filter(host__in=[host.id for host in hosts if host.pause_room_mib]):
        paused_mib_by_host[pause.host_id][pause.task_id] = pause.held_mib

    calendars = []
    for host in hosts:
        standby = tuple(sorted(standby_by_host[host.id], key=attrgetter("start", "task")))
        with_standby = replace(host, standby=standby)
        calendars.append(scheduler.Calendar.of(with_standby, guaranteed_by_host[host.id], paused_mib_by_host[host.id]))
    return calendars


@lru_cache(maxsize=1)
def usual_tasks(period: float) -> scheduler.Mix:
    """Return the mix of what recent tasks asked for. `period` is only the cache's key: a new one reads them again."""
    recent = TaskResources.objects.order_by("-task__created_at")[: scheduler.Mix.RECENT_TASKS]
    shapes = [
        scheduler.Shape(gpus, share_mib, cpus, memory_mib or 0)
        for gpus, share_mib, cpus, memory_mib in recent.values_list("gpus", "gpu_share_mib", "cpus", "memory_mib")
    ]
    return scheduler.Mix.of(shapes)


def to_booking(reservation: Any) -> scheduler.Booking:
    """Convert a reservation, or a named tuple of its `_BOOKING_COLUMNS`, to the scheduler's booking."""
    return scheduler.Booking(
        task=reservation.task_id,
        host=reservation.host_id,
        gpus=tuple(reservation.gpu_uuids),
        kind=reservation.gpu_kind,
        cpus=reservation.cpus,
        memory_mib=reservation.memory_mib,
        start=reservation.starts_at.timestamp(),
        end=reservation.ends_at.timestamp(),
        run_seconds=reservation.run_seconds,
        share_mib=reservation.gpu_share_mib,
        user=str(reservation.user_id),
        pause_seconds=reservation.pause_seconds,
        pause_mib=reservation.pause_mib,
    )


def _next_expiry(host_id: str, moment: float) -> float:
    """Each host expires at its own offset within the hour, so that no single request has to read all hosts again."""
    offset_seconds = hash(host_id) % _CALENDAR_LIFETIME_SECONDS
    seconds_since_last_expiry = (moment + offset_seconds) % _CALENDAR_LIFETIME_SECONDS
    return moment + _CALENDAR_LIFETIME_SECONDS - seconds_since_last_expiry


def _to_scheduler_host(host: Host, now: datetime) -> scheduler.Host:
    gpus = _to_scheduler_gpus(host, now)
    bookers = host.bookers()
    allowed_users = None
    if bookers is not None:
        allowed_users = frozenset((str(user_id), team_id) for user_id, team_id in bookers)
    return scheduler.Host(
        id=host.pk,
        name=host.name,
        cpus=host.cpus or 0,
        memory_mib=host.memory_mib or 0,
        gpus=gpus,
        turnover_seconds=host.turnover_seconds,
        features=host.features,
        projects=host.project_offer,
        online=host.online,
        losses_per_day=host_losses.per_day(host, now),
        users=allowed_users,
        datasets=frozenset(host.kept_datasets),
        pause_room_mib=host.pause_room_mib if host.pauses_tasks else 0,
        pause_seconds=host.pause_seconds,
    )


def _to_scheduler_gpus(host: Host, now: datetime) -> tuple[scheduler.Gpu, ...]:
    """A missing GPU is left out, and a withdrawn one has no lent time."""
    gpus = host.gpus.all()
    lendable_uuids = [gpu.uuid for gpu in gpus if gpu.status != Gpu.Status.WITHDRAWN]
    lent_by_gpu = availability.available(host, lendable_uuids, availability.planning_range(now))
    return tuple(
        scheduler.Gpu(
            uuid=gpu.uuid,
            kind=gpu.kind,
            memory_mib=gpu.memory_mib,
            lent=tuple(lent_by_gpu.get(gpu.uuid, ())),
            busy=gpu.status != Gpu.Status.OK,
        )
        for gpu in gpus
        if gpu.status != Gpu.Status.MISSING
    )
