"""A shortcut for nearly all reports: those in which only readings and progress are new.

If the host's version is the same too, so are its orders, until a reservation comes near. Each web server remembers
them. The host's row has a digest of the last report, so one server knows when another has heard something else.
"""

import hashlib
import random
from datetime import datetime, timedelta
from math import inf
from typing import Any, NamedTuple

import msgspec
from django.db import transaction
from django.db.models import Min
from django.utils import timezone
from msgspec.structs import replace

from gputide.core.protocol import HostReport, Orders
from reservations.models import Host, Reservation, Sample
from reservations.services.accounting import metering
from reservations.services.agents import orders
from reservations.services.base.clock import instant
from reservations.services.hosts import inventory
from reservations.services.states import task_progress

# Some things change with no new version, such as which data sets are still wanted. Each host is forgotten at its
# own time, or they would all need a proper look at once.
_REMEMBERED = timedelta(minutes=10)
_ROOMY_DISK_MIB = 4096


class _Settled(NamedTuple):
    digest: str
    until: datetime
    orders: Orders
    gpu_ids: dict[str, int]
    running: dict[str, Reservation]
    """By token."""


_settled: dict[str, _Settled] = {}


def digest(report: HostReport) -> str:
    gpus = [
        replace(
            gpu, **dict.fromkeys(Sample.READINGS), processes=[replace(p, memory_mib=None) for p in gpu.processes or ()]
        )
        for gpu in report.gpus
    ]
    attempts = [(replace(a, progress=None), a.progress and bool(a.progress.ends_at)) for a in report.attempts]
    disk_mib = report.disk_free_mib and min(report.disk_free_mib, _ROOMY_DISK_MIB)
    rest = replace(report, gpus=gpus, attempts=[], disk_free_mib=disk_mib, obeyed_version=0)
    return hashlib.blake2b(msgspec.json.encode([rest, attempts]), digest_size=16).hexdigest()


def remember(locked_host: Host, report: HostReport, given: Orders, now: datetime) -> None:
    """Not while anything is starting or ending, or while an owner waits to hear."""
    host = locked_host
    _settled.pop(host.pk, None)
    started = {attempt.token for attempt in report.attempts if attempt.started_at and not attempt.ended_at}
    waiting = [item.start for item in given.assignments if item.token not in started]
    if any(attempt.ended_at for attempt in report.attempts):
        return
    if min(waiting, default=inf) <= now.timestamp() or host.reclaims.filter(freed_at=None).exists():
        return
    planned = host.reservations.filter(stage=Reservation.Stage.PLANNED, starts_at__gt=now + orders.FETCH_AHEAD)
    next_start = planned.aggregate(first=Min("starts_at"))["first"]
    ends = [
        now + _REMEMBERED * random.uniform(0.5, 1),
        *map(instant, waiting),
        *([next_start - orders.FETCH_AHEAD] if next_start else []),
    ]
    running = host.reservations.filter(token__in=started, stage=Reservation.Stage.GRANTED)
    gpu_ids = dict(host.gpus.values_list("uuid", "pk"))
    _settled[host.pk] = _Settled(host.report_digest, min(ends), given, gpu_ids, {row.token: row for row in running})


def answer(seen: Host, report: HostReport) -> Orders | None:
    """None if the report needs a proper look."""
    settled, now = _settled.get(seen.pk), timezone.now()
    if settled is None or not now < settled.until <= now + _REMEMBERED or settled.digest != digest(report):
        return None
    is_sampled = inventory.is_sample_due(seen, now)
    changes: dict[str, Any] = {"seen_at": now, "readings": inventory.readings(report)}
    unchanged = Host.objects.filter(
        pk=seen.pk, online=True, version=settled.orders.version, report_digest=settled.digest
    )
    with transaction.atomic():
        if not unchanged.update(**changes, **{"sampled_at": now} if is_sampled else {}):  # which takes the host's lock
            return None
        if is_sampled:
            inventory.sample(report, settled.gpu_ids, now)
        for attempt in report.attempts:
            if row := settled.running.get(attempt.token):
                changes = metering.metered(row, report, now)
                if attempt.progress:
                    changes |= task_progress.fields(attempt.progress)
                if changes:
                    Reservation.objects.filter(pk=row.pk).update(**changes)
    return replace(settled.orders, server_time=timezone.now().timestamp())
