"""Rolling GPUs' samples up into means, and reading either for a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from django.db.models import Avg, Max, QuerySet

from gputide.core.units import HOUR, MINUTE
from reservations.models import Gpu, MeanSample, Sample
from reservations.services.base.clock import round_down, seconds

_AVERAGED_FIELDS = (*Sample.READINGS, "owner_use")
SPANS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7), "month": timedelta(days=31)}


@dataclass(frozen=True)
class Level:
    """A resolution at which telemetry is stored, with how long it is kept and the longest chart that uses it."""

    seconds: int
    """The length of time that each row is the mean of. It is 0 for the samples themselves."""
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
    """For each kind of reading, a column for each GPU. A column has a value for each of the times."""


def roll_up(now: datetime) -> None:
    """Store the means of each interval that is over, and delete what is too old. This may run twice, even at once."""
    for level in LEVELS[1:]:
        _store_missing_means(level, now)
    for level in LEVELS:
        level.rows.filter(at__lt=now - level.kept).delete()


def _store_missing_means(level: Level, now: datetime) -> None:
    interval = seconds(level.seconds)
    current_interval_start = round_down(now, level.seconds)
    sample_times = Sample.objects.filter(at__lt=current_interval_start).order_by("at").values_list("at", flat=True)
    remaining_times = sample_times
    if last_mean_at := level.rows.aggregate(last=Max("at"))["last"]:
        remaining_times = sample_times.filter(at__gte=last_mean_at + interval)
    # Going from one sample to the next skips the intervals that have none.
    while next_sample_at := remaining_times.first():
        start = round_down(next_sample_at, level.seconds)
        _store_means(start, level.seconds)
        remaining_times = sample_times.filter(at__gte=start + interval)


def _store_means(start: datetime, length_seconds: int) -> None:
    samples = Sample.objects.filter(at__gte=start, at__lt=start + seconds(length_seconds))
    averages = [Avg(name) for name in _AVERAGED_FIELDS]
    means = []
    for gpu_id, *values in samples.values_list("gpu").annotate(*averages):
        fields = dict(zip(_AVERAGED_FIELDS, values, strict=True))
        means.append(MeanSample(gpu_id=gpu_id, at=start, seconds=length_seconds, **fields))
    MeanSample.objects.bulk_create(means, ignore_conflicts=True)


def series(gpus: Sequence[Gpu], start: datetime, end: datetime, now: datetime) -> Series:
    """Return the readings that lie wholly between `start` and `end`, for a chart.

    The GPUs must be of one host, which samples them all at the same times.
    """
    level = _finest_level_for(start, end, now)
    rows = level.rows.filter(gpu__in=gpus, at__range=(start, end - seconds(level.seconds)))
    values_by_time_and_gpu = {
        (at.timestamp(), gpu_id): values for at, gpu_id, *values in rows.values_list("at", "gpu", *Sample.READINGS)
    }
    sampled_times = sorted({at for at, _ in values_by_time_and_gpu})
    times = _with_gaps(sampled_times, step_seconds=level.seconds or MINUTE)

    no_values = [None for _ in Sample.READINGS]
    readings: dict[str, list[list[float | None]]] = {name: [] for name in Sample.READINGS}
    for gpu in gpus:
        values_per_time = [values_by_time_and_gpu.get((at, gpu.pk), no_values) for at in times]
        for position, name in enumerate(Sample.READINGS):
            column = [values[position] for values in values_per_time]
            readings[name].append([None if value is None else round(value, 1) for value in column])
    return Series(times, readings)


def _finest_level_for(start: datetime, end: datetime, now: datetime) -> Level:
    for level in LEVELS:
        if end - start <= level.longest_chart and start >= now - level.kept:
            return level
    return LEVELS[-1]


def _with_gaps(times: list[float], step_seconds: int) -> list[float]:
    """Add a time inside each silence. It has no readings, so the chart shows a gap rather than a line across."""
    gap_times = [earlier + step_seconds for earlier, later in pairwise(times) if later - earlier > step_seconds]
    return sorted(times + gap_times)
