"""Recording the time that was lent and the power that was drawn, and measuring what an attempt used in a period."""

from collections import Counter
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from django.db.models import F

from gputide.core.protocol import HostReport
from gputide.core.spans import Span
from gputide.core.units import HOUR
from reservations.models import Host, LentTime, Reservation
from reservations.services.accounting import unused_gpus
from reservations.services.base.clock import instant
from reservations.services.lent_time import availability

# These are the fields of a reservation that `usage_between` reads.
USAGE_FIELDS = (
    "stage",
    "gpu_count",
    "started_at",
    "ended_at",
    "stop_by",
    "run_seconds",
    "refunded_seconds",
    "watts_sum",
    "watts_samples",
    "is_standby",
)


class Usage(NamedTuple):
    """An attempt's GPU-seconds in some period, and its energy if its power was measured."""

    reserved: float
    used: float
    refunded: float
    joules: float | None


def usage_between(attempt: Reservation, start: datetime, end: datetime, now: datetime) -> Usage:
    """Return the part of an attempt's usage that lies between `start` and `end`."""
    started_at = attempt.started_at
    if started_at is None:
        return Usage(reserved=0, used=0, refunded=0, joules=None)
    # From here on, times are seconds since the attempt started.
    period_start = (start - started_at).total_seconds()
    period_end = (end - started_at).total_seconds()

    def seconds_in_period(since: float, until: float) -> float:
        return max(0, min(until, period_end) - max(since, period_start))

    ran_seconds = _known_run_seconds(attempt, now)
    used_seconds = seconds_in_period(0, ran_seconds)
    if attempt.is_standby:
        reserved_seconds = used_seconds
    else:
        reserved_seconds = seconds_in_period(0, (attempt.reserved_until - started_at).total_seconds())
    # The refunded time is the last part of the run.
    refunded_seconds = seconds_in_period(max(0, ran_seconds - attempt.refunded_seconds), ran_seconds)
    joules = None
    if attempt.watts_samples:
        joules = used_seconds * attempt.watts_sum / attempt.watts_samples
    return Usage(
        reserved=reserved_seconds * attempt.gpu_count,
        used=used_seconds * attempt.gpu_count,
        refunded=refunded_seconds * attempt.gpu_count,
        joules=joules,
    )


def _known_run_seconds(attempt: Reservation, now: datetime) -> float:
    if attempt.stage == Reservation.Stage.GRANTED:
        return attempt.ran_seconds(now)
    # If the host never reported the attempt's end, nothing is known to have been used.
    return attempt.used_seconds or 0


def joules_to_kwh(joules: float) -> float:
    return joules / HOUR / 1000


def record_lent_time(locked_host: Host, now: datetime) -> None:
    """Record the time that a host has lent so far. Call this before any change to its windows or its GPUs."""
    for lent in unrecorded_lent_time(locked_host, now):
        adjoining = LentTime.objects.filter(host=locked_host, gpus=lent.gpus, end=lent.start)
        was_joined = adjoining.update(end=lent.end)
        if not was_joined:
            lent.save()
    locked_host.tallied_until = max(now, locked_host.tallied_until)
    locked_host.save(update_fields=["tallied_until"])


def unrecorded_lent_time(host: Host, now: datetime) -> list[LentTime]:
    """Return unsaved rows for the time that a host has lent since its lent time was last recorded."""
    if now <= host.tallied_until:
        return []
    working_uuids = [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken]
    spans_by_gpu = availability.available(host, working_uuids, Span(host.tallied_until.timestamp(), now.timestamp()))
    gpu_count_by_span = Counter(chain.from_iterable(spans_by_gpu.values()))
    return [
        LentTime(host=host, start=instant(span.start), end=instant(span.end), gpus=gpu_count)
        for span, gpu_count in gpu_count_by_span.items()
    ]


def record_gpu_use(locked_host: Host, report: HostReport, now: datetime) -> None:
    """Add a report's readings to each attempt that is running on the host."""
    running = locked_host.reservations.filter(stage=Reservation.Stage.GRANTED).exclude(started_at=None)
    # The GPUs of an attempt that has just ended are idle by now, so their readings say nothing about it.
    ended_tokens = [attempt.token for attempt in report.attempts if attempt.ended_at]
    still_running = running.exclude(token__in=ended_tokens)
    for attempt in still_running.only("host", "task", "gpu_uuids", "gpu_count", "gpu_share_mib"):
        if changes := gpu_use_columns(attempt, report, now):
            Reservation.objects.filter(pk=attempt.pk).update(**changes)


def gpu_use_columns(attempt: Reservation, report: HostReport, now: datetime) -> dict[str, Any]:
    """Return the changes that a report's readings make to a running attempt's row."""
    changes: dict[str, Any] = {}
    watts = _power_drawn_watts(attempt, report)
    if watts is not None:
        changes["watts_sum"] = F("watts_sum") + watts
        changes["watts_samples"] = F("watts_samples") + 1
    if not unused_gpus.are_surely_unused(attempt, report):
        changes["gpu_used_at"] = now
    return changes


def _power_drawn_watts(attempt: Reservation, report: HostReport) -> float | None:
    """Return None unless all of the attempt's GPUs report their power. A share draws its part of the GPU's power."""
    watts = [gpu.power_watts for gpu in report.gpus if gpu.uuid in attempt.gpu_uuids and gpu.power_watts is not None]
    if not watts or len(watts) != len(attempt.gpu_uuids):
        return None
    return sum(watts) * attempt.gpu_count / len(watts)
