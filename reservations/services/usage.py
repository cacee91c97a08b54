"""Keeping what the accounts of use need and nothing else keeps: time that was lent, and power that was drawn."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from django.db.models import F

from gputide.core.protocol import HostReport
from gputide.core.spans import Span
from reservations.models import Host, LentTime, Reservation
from reservations.services import lent
from reservations.services.clock import instant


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
    by_gpu = lent.available(host, uuids, Span(host.tallied_until.timestamp(), now.timestamp()))
    alike = Counter(span for spans in by_gpu.values() for span in spans)
    return [LentTime(host=host, start=instant(a), end=instant(b), gpus=gpus) for (a, b), gpus in alike.items()]


def meter(locked_host: Host, report: HostReport) -> None:
    """Add a sample to each running attempt. A share is taken to draw its part of the card's power."""
    watts = {gpu.uuid: gpu.power_watts for gpu in report.gpus if gpu.power_watts is not None}
    running = locked_host.reservations.filter(stage=Reservation.Stage.GRANTED).exclude(started_at=None)
    ended = [attempt.token for attempt in report.attempts if attempt.ended_at]  # their cards are idle by now
    for pk, uuids, count in running.exclude(token__in=ended).values_list("pk", "gpu_uuids", "gpu_count"):
        if uuids and watts.keys() >= set(uuids):
            drawn = sum(watts[uuid] for uuid in uuids) * count / len(uuids)
            running.filter(pk=pk).update(watts_sum=F("watts_sum") + drawn, watts_samples=F("watts_samples") + 1)
