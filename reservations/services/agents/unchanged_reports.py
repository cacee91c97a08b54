"""A quick answer to a report in which only readings and progress are new. Nearly all reports are like that.

If the host's version has not changed either, its orders stay the same until a reservation comes near, so each web
server remembers them. The host's row has a digest of the last report, which tells one server that another has heard
something different.
"""

import hashlib
import random
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from django.db import transaction
from django.db.models import Min
from django.utils import timezone
from msgspec.structs import replace

from gputide.core.protocol import AttemptReport, GpuReport, HostReport, Orders
from reservations.models import Host, Reservation, Sample
from reservations.services.accounting import metering
from reservations.services.agents import orders
from reservations.services.base.clock import instant
from reservations.services.hosts import inventory
from reservations.services.states import task_progress

# Orders are remembered for this long at most, because some things change with no new version of the host. One of them
# is which data sets are still wanted.
_MAX_AGE = timedelta(minutes=10)
# Changes in free disk space above this mark make no difference to the server.
_ROOMY_DISK_MIB = 4096
_NO_READINGS = dict.fromkeys(Sample.READINGS)


class _RememberedAnswer(NamedTuple):
    report_digest: str
    valid_until: datetime
    orders: Orders
    gpu_ids_by_uuid: dict[str, int]
    running_by_token: dict[str, Reservation]


_answers_by_host_id: dict[str, _RememberedAnswer] = {}


def answer(unlocked_host: Host, report: HostReport) -> Orders | None:
    """Record a report's readings and progress, and repeat the last orders. Return None if anything else has changed."""
    remembered = _answers_by_host_id.get(unlocked_host.pk)
    now = timezone.now()
    # The upper limit catches a clock that has been set back.
    if remembered is None or not now < remembered.valid_until <= now + _MAX_AGE:
        return None
    if remembered.orders.version != unlocked_host.version or report.obeyed_version > unlocked_host.version:
        return None
    if remembered.report_digest != digest(report):
        return None

    is_sample_due = inventory.is_sample_due(unlocked_host, now)
    host_changes: dict[str, Any] = {"seen_at": now, "readings": inventory.readings(report)}
    if is_sample_due:
        host_changes["sampled_at"] = now
    unchanged_host = Host.objects.filter(
        pk=unlocked_host.pk, online=True, version=remembered.orders.version, report_digest=remembered.report_digest
    )
    with transaction.atomic():
        updated_count = unchanged_host.update(**host_changes)  # This also takes the host's lock.
        if not updated_count:
            return None
        if is_sample_due:
            inventory.store_samples(report, remembered.gpu_ids_by_uuid, now)
        _record_running_attempts(remembered.running_by_token, report, now)
    return replace(remembered.orders, server_time=timezone.now().timestamp())


def remember(locked_host: Host, report: HostReport, given_orders: Orders, now: datetime) -> None:
    """Keep the orders for the next report, unless an attempt is starting or ending, or a reclaim is under way."""
    host = locked_host
    _answers_by_host_id.pop(host.pk, None)
    unpaused_attempts = [attempt for attempt in report.attempts if attempt.paused_mib is None]
    if any(attempt.ended_at for attempt in unpaused_attempts):
        return
    running_tokens = {attempt.token for attempt in unpaused_attempts if attempt.started_at}
    coming_starts = [
        assignment.start for assignment in given_orders.assignments if assignment.token not in running_tokens
    ]
    if coming_starts and min(coming_starts) <= now.timestamp():
        return
    if host.reclaims.filter(freed_at=None).exists():
        return

    valid_until = _find_when_orders_expire(host, coming_starts, now)
    running = host.reservations.filter(token__in=running_tokens, stage=Reservation.Stage.GRANTED)
    _answers_by_host_id[host.pk] = _RememberedAnswer(
        report_digest=host.report_digest,
        valid_until=valid_until,
        orders=given_orders,
        gpu_ids_by_uuid=dict(host.gpus.values_list("uuid", "pk")),
        running_by_token={reservation.token: reservation for reservation in running},
    )


def digest(report: HostReport) -> str:
    """Hash a report without the values that change all the time, such as readings and progress."""
    gpus = [_without_readings(gpu) for gpu in report.gpus]
    attempts = [_without_progress(attempt) for attempt in report.attempts]
    disk_free_mib = None if report.disk_free_mib is None else min(report.disk_free_mib, _ROOMY_DISK_MIB)
    steady_report = replace(report, gpus=gpus, attempts=[], disk_free_mib=disk_free_mib, obeyed_version=0)
    encoded = msgspec.json.encode([steady_report, attempts])
    return hashlib.blake2b(encoded, digest_size=16).hexdigest()


def _without_readings(gpu: GpuReport) -> GpuReport:
    processes = [replace(process, memory_mib=None) for process in gpu.processes or ()]
    return replace(gpu, processes=processes, **_NO_READINGS)


def _without_progress(attempt: AttemptReport) -> tuple[AttemptReport, bool | None]:
    """Also return whether the attempt's pace is known, because the server acts on the first report that has one."""
    has_pace = bool(attempt.progress.ends_at) if attempt.progress else None
    return replace(attempt, progress=None), has_pace


def _find_when_orders_expire(host: Host, coming_starts: list[float], now: datetime) -> datetime:
    """Orders expire when one of their tasks is due, when a later reservation comes near, or at their maximum age."""
    later = host.reservations.filter(stage=Reservation.Stage.PLANNED, starts_at__gt=now + orders.FETCH_AHEAD)
    first_later_start = later.aggregate(first=Min("starts_at"))["first"]
    # Each host gets an age of its own. Otherwise all hosts would need new orders at the same moment.
    expiry_times = [now + _MAX_AGE * random.uniform(0.5, 1)]
    expiry_times += [instant(start) for start in coming_starts]
    if first_later_start:
        expiry_times.append(first_later_start - orders.FETCH_AHEAD)
    return min(expiry_times)


def _record_running_attempts(running_by_token: dict[str, Reservation], report: HostReport, now: datetime) -> None:
    for attempt in report.attempts:
        reservation = running_by_token.get(attempt.token)
        if reservation is None:
            continue
        changes = metering.gpu_use_columns(reservation, report, now)
        if attempt.progress:
            changes |= task_progress.column_values(attempt.progress)
        if changes:
            Reservation.objects.filter(pk=reservation.pk).update(**changes)
