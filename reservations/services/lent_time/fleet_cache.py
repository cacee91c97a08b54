"""Hosts as the scheduler sees them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.db import connection
from django.db.models import Max, Prefetch, Sum, prefetch_related_objects

import scheduler
from gputide.core.units import HOUR, MINUTE
from reservations.models import Gpu, Host, Reclaim, Reservation, TaskResources
from reservations.services.lent_time import availability, host_losses

# Host id -> (its version, until when it is kept, its calendar). Reading it again keeps its lent time reaching past the
# horizon. Each host has its own moment for that, so that no request has to read them all.
_kept: dict[str, tuple[int, float, scheduler.Calendar]] = {}
_offered: tuple[object, datetime, scheduler.Fleet] | None = None
_OF_A_BOOKING = (
    *("task_id", "host_id", "gpu_uuids", "gpu_kind", "cpus", "memory_mib"),
    *("starts_at", "ends_at", "run_seconds", "gpu_share_mib", "user_id"),
)


def fleet(now: datetime) -> scheduler.Fleet:
    """Every host. Only those that have changed since the last call are read again."""
    versions = dict(Host.objects.filter(removed_at=None).order_by("created_at").values_list("pk", "version"))
    moment = now.timestamp()
    known = {
        pk: kept for pk, kept in _kept.copy().items() if kept[0] == versions.get(pk) and 0 < kept[1] - moment <= HOUR
    }
    if stale := versions.keys() - known.keys():
        # Versions were read first, so a host that changes meanwhile is filed under an old one and read again next time.
        fresh = {
            c.host.id: (versions[c.host.id], moment + HOUR - (moment + hash(c.host.id) % HOUR) % HOUR, c)
            for c in load(stale, now)
        }
        if not connection.in_atomic_block:  # what a transaction sees may yet be rolled back
            _kept.update(fresh)
        known |= fresh
    return scheduler.Fleet((known[pk][2] for pk in versions), usual_tasks(moment // (10 * MINUTE)))


def offered(now: datetime) -> scheduler.Fleet:
    """Every host, with bookings that may be out of date. That is enough to tell what could never run."""
    global _offered
    state = Host.objects.aggregate(Sum("offer_version"), Max("created_at"))
    if (kept := _offered) is None or kept[0] != state or not 0 <= (now - kept[1]).total_seconds() < MINUTE:
        kept = state, now, fleet(now)
        _offered = None if connection.in_atomic_block else kept
    return kept[2]


def one(locked_host: Host, now: datetime) -> scheduler.Calendar:
    return load([locked_host.pk], now)[locked_host.pk]


def load(host_ids: Iterable[str], now: datetime) -> scheduler.Fleet:
    host_ids = list(host_ids)
    booked, standby = (defaultdict[str, list[scheduler.Booking]](list) for _ in range(2))
    in_force = Prefetch("reclaims", Reclaim.objects.in_force())
    rows = list(Host.objects.filter(pk__in=host_ids).defer("readings").prefetch_related("gpus", "windows", in_force))
    prefetch_related_objects([row for row in rows if row.holds], "accounts")
    holding = Reservation.objects.filter(host__in=host_ids, stage__in=Reservation.OCCUPYING)
    for reservation in holding.values_list(*_OF_A_BOOKING, "is_standby", named=True):
        (standby if reservation.is_standby else booked)[reservation.host_id].append(booking(reservation))
    return scheduler.Fleet(scheduler.Calendar.of(_host(row, standby[row.pk], now), booked[row.pk]) for row in rows)


@lru_cache(maxsize=1)
def usual_tasks(period: float) -> scheduler.Mix:
    """Read once in each `period`."""
    recent = TaskResources.objects.order_by("-task__created_at")[: scheduler.Mix.RECENT_TASKS]
    rows = recent.values_list("gpus", "gpu_share_mib", "cpus", "memory_mib")
    return scheduler.Mix.of(scheduler.Shape(gpus, share, cpus, memory or 0) for gpus, share, cpus, memory in rows)


def booking(reservation: Any) -> scheduler.Booking:
    """Of a reservation, or of its columns."""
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
    )


def _host(row: Host, standby: list[scheduler.Booking], now: datetime) -> scheduler.Host:
    gpus = row.gpus.all()
    sound = (gpu.uuid for gpu in gpus if gpu.status != Gpu.Status.WITHDRAWN)
    spans = availability.available(row, sound, availability.planning_range(now))
    bookers = row.bookers()
    return scheduler.Host(
        id=row.pk,
        cpus=row.cpus or 0,
        memory_mib=row.memory_mib or 0,
        gpus=tuple(
            scheduler.Gpu(
                gpu.uuid, gpu.kind, gpu.memory_mib, tuple(spans.get(gpu.uuid, ())), busy=gpu.status != Gpu.Status.OK
            )
            for gpu in gpus
            if gpu.status != Gpu.Status.MISSING
        ),
        turnover_seconds=row.turnover_seconds,
        features=row.features,
        online=row.online,
        losses_per_day=host_losses.per_day(row, now),
        users=None if bookers is None else frozenset((str(user), team) for user, team in bookers),
        datasets=frozenset(row.kept_datasets),
        standby=tuple(sorted(standby, key=lambda booking: (booking.start, booking.task))),
    )
