"""Keeping what the accounts of use need and nothing else keeps: time that was lent, and power that was drawn."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import F

from gputide.core.protocol import HostReport
from gputide.core.spans import Span
from reservations.models import Host, LentTime, Reservation
from reservations.services.accounting import unused_gpus
from reservations.services.base.clock import instant
from reservations.services.lent_time import availability

READ = (
    *("stage", "gpu_count", "started_at", "ended_at", "stop_by", "run_seconds"),
    *("refunded_seconds", "watts_sum", "watts_samples", "is_standby"),
)
"""The fields that `within` needs."""


class Part(NamedTuple):
    """Of an attempt, in GPU-seconds."""

    reserved: float
    used: float
    refunded: float
    joules: float | None


def within(attempt: Reservation, start: datetime, end: datetime, now: datetime) -> Part:
    if (began := attempt.started_at) is None:
        return Part(0, 0, 0, None)
    first, last = (start - began).total_seconds(), (end - began).total_seconds()

    def inside(since: float, until: float) -> float:
        """Seconds of the period, between these two of the attempt."""
        return max(0, min(until, last) - max(since, first))

    # Of one whose host never reported its end, nothing is known to have been used.
    ran = attempt.ran_seconds(now) if attempt.stage == Reservation.Stage.GRANTED else attempt.used_seconds or 0
    used, reserved = inside(0, ran), inside(0, (attempt.reserved_until - began).total_seconds())
    reserved = used if attempt.is_standby else reserved
    refunded, gpus = inside(max(0, ran - attempt.refunded_seconds), ran), attempt.gpu_count
    joules = used * attempt.watts_sum / attempt.watts_samples if attempt.watts_samples else None
    return Part(reserved * gpus, used * gpus, refunded * gpus, joules)


def tally(locked_host: Host, now: datetime) -> None:
    """Put the time that has been lent so far on record. It is done before a change to the windows or the cards."""
    host = locked_host
    for row in untallied(host, now):
        if not LentTime.objects.filter(host=host, gpus=row.gpus, end=row.start).update(end=row.end):
            row.save()
    host.tallied_until = max(now, host.tallied_until)
    host.save(update_fields=["tallied_until"])


def untallied(host: Host, now: datetime) -> list[LentTime]:
    if now <= host.tallied_until:
        return []
    uuids = [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken]
    by_gpu = availability.available(host, uuids, Span(host.tallied_until.timestamp(), now.timestamp()))
    alike = Counter(span for spans in by_gpu.values() for span in spans)
    return [LentTime(host=host, start=instant(a), end=instant(b), gpus=gpus) for (a, b), gpus in alike.items()]


def metered(attempt: Reservation, report: HostReport, now: datetime) -> dict[str, Any]:
    """The changes that a report's readings make to a running attempt."""
    return _power_sample(attempt, report) | unused_gpus.noted(attempt, report, now)


def _power_sample(attempt: Reservation, report: HostReport) -> dict[str, Any]:
    """A share is taken to draw its part of the card's power."""
    watts = [gpu.power_watts for gpu in report.gpus if gpu.uuid in attempt.gpu_uuids and gpu.power_watts is not None]
    if not watts or len(watts) != len(attempt.gpu_uuids):
        return {}
    drawn = sum(watts) * attempt.gpu_count / len(watts)
    return {"watts_sum": F("watts_sum") + drawn, "watts_samples": F("watts_samples") + 1}


def meter(locked_host: Host, report: HostReport, now: datetime) -> None:
    running = locked_host.reservations.filter(stage=Reservation.Stage.GRANTED).exclude(started_at=None)
    ended = [attempt.token for attempt in report.attempts if attempt.ended_at]  # their cards are idle by now
    for attempt in running.exclude(token__in=ended).only("host", "task", "gpu_uuids", "gpu_count", "gpu_share_mib"):
        if changes := metered(attempt, report, now):
            Reservation.objects.filter(pk=attempt.pk).update(**changes)
