"""Hosts as the scheduler sees them."""

from collections.abc import Iterable
from datetime import datetime

from django.db import connection
from django.db.models import Prefetch

import scheduler
from gputide.core.spans import Span
from reservations.models import Gpu, Host, Reclaim, Reservation
from reservations.services import lent

# Host id -> (its version, the hour of loading, the host). The hour keeps lent time reaching past the horizon.
_kept: dict[str, tuple[int, int, scheduler.Host]] = {}


def fleet(now: datetime) -> list[scheduler.Host]:
    """Every host. Only those that have changed since the last call are read again."""
    hour = int(now.timestamp() // 3600)
    versions = dict(Host.objects.filter(removed_at=None).order_by("created_at").values_list("pk", "version"))
    known = {pk: kept for pk, kept in _kept.copy().items() if kept[:2] == (versions.get(pk), hour)}
    # Versions were read first, so a host that changes meanwhile is filed under an old one and read again next time.
    fresh = {host.id: (versions[host.id], hour, host) for host in load(versions.keys() - known.keys(), now)}
    if not connection.in_atomic_block:  # what a transaction sees may yet be rolled back
        _kept.update(fresh)
    known |= fresh
    return [known[pk][2] for pk in versions]


def one(locked_host: Host, now: datetime) -> scheduler.Host:
    return load([locked_host.pk], now)[0]


def load(host_ids: Iterable[str], now: datetime) -> list[scheduler.Host]:
    rows = Host.objects.filter(pk__in=host_ids).prefetch_related(
        "gpus",
        "windows",
        Prefetch("reclaims", Reclaim.objects.in_force()),
        Prefetch("reservations", Reservation.objects.filter(stage__in=Reservation.HOLDING)),
    )
    return [_host(row, lent.planning_range(now)) for row in rows]


def booking(reservation: Reservation) -> scheduler.Booking:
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
    )


def _host(row: Host, within: Span) -> scheduler.Host:
    gpus = row.gpus.all()
    sound = (gpu.uuid for gpu in gpus if gpu.status != Gpu.Status.WITHDRAWN)
    spans = lent.available(row, sound, within)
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
        bookings=tuple(map(booking, row.reservations.all())),
        turnover_seconds=row.turnover_seconds,
        features=row.features,
        online=row.online,
    )
