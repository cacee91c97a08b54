"""Rolling GPUs' samples up into means, and reading either for a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from django.db.models import Avg, Max, QuerySet

from gputide.core.units import HOUR, MINUTE
from reservations.models import Gpu, MeanSample, Sample
from reservations.services.base.clock import floored, seconds

_AVERAGED = (*Sample.READINGS, "owner_use")
SPANS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7), "month": timedelta(days=31)}


@dataclass(frozen=True)
class Level:
    seconds: int
    """That each row is the mean of. Samples themselves have 0."""
    kept: timedelta
    longest_chart: timedelta

    @property
    def rows(self) -> QuerySet[Sample] | QuerySet[MeanSample]:
        return MeanSample.objects.filter(seconds=self.seconds) if self.seconds else Sample.objects.all()


LEVELS = (
    Level(0, kept=timedelta(days=2), longest_chart=timedelta(hours=2)),
    Level(5 * MINUTE, kept=timedelta(days=14), longest_chart=timedelta(days=2)),
    Level(HOUR, kept=timedelta(days=400), longest_chart=timedelta.max),
)


@dataclass(frozen=True)
class Series:
    times: list[float]
    readings: dict[str, list[list[float | None]]]
    """By name, a column for each GPU."""


def roll_up(now: datetime) -> None:
    """Each stretch of time that is over, and then whatever is too old. It may run twice, even at once."""
    for level in LEVELS[1:]:
        last = level.rows.aggregate(last=Max("at"))["last"]
        since = last and last + seconds(level.seconds)
        unrolled = Sample.objects.filter(at__lt=floored(now, level.seconds)).order_by("at").values_list("at", flat=True)
        while first := (unrolled.filter(at__gte=since) if since else unrolled).first():
            since = _store_means(floored(first, level.seconds), level.seconds)
    for level in LEVELS:
        level.rows.filter(at__lt=now - level.kept).delete()


def _store_means(start: datetime, length: int) -> datetime:
    """Return the end of that time."""
    samples = Sample.objects.filter(at__gte=start, at__lt=start + seconds(length))
    means = [
        MeanSample(gpu_id=gpu_id, at=start, seconds=length, **dict(zip(_AVERAGED, row, strict=True)))
        for gpu_id, *row in samples.values_list("gpu").annotate(*(Avg(name) for name in _AVERAGED))
    ]
    MeanSample.objects.bulk_create(means, ignore_conflicts=True)
    return start + seconds(length)


def series(gpus: Sequence[Gpu], start: datetime, end: datetime, now: datetime) -> Series:
    """Only what lies wholly inside that time. The GPUs are one host's, which samples them all at once.

    A silence is a gap.
    """
    fitting = (level for level in LEVELS if end - start <= level.longest_chart and start >= now - level.kept)
    level = next(fitting, LEVELS[-1])
    rows = level.rows.filter(gpu__in=gpus, at__range=(start, end - seconds(level.seconds)))
    found = {(at.timestamp(), gpu): row for at, gpu, *row in rows.values_list("at", "gpu", *Sample.READINGS)}
    sampled, step = sorted({at for at, _ in found}), level.seconds or MINUTE
    times = sorted([*sampled, *(a + step for a, b in pairwise(sampled) if b - a > step)])
    unknown = [None] * len(Sample.READINGS)
    columns = [[found.get((at, gpu.pk), unknown) for at in times] for gpu in gpus]
    readings = {
        name: [[row[n] and round(row[n], 1) for row in column] for column in columns]
        for n, name in enumerate(Sample.READINGS)
    }
    return Series(times, readings)
