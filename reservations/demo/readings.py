"""The telemetry that made-up tasks would have left."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction

from gputide.core.spans import Span
from reservations.demo.past import GeneratedRun
from reservations.models import Gpu, MeanSample, Sample
from reservations.services.accounting import telemetry
from reservations.services.base.clock import instant

_SAMPLE_INTERVAL_SECONDS = 10
# For speed, a reading counts only this many of the latest runs that began before its interval ended.
_MAX_RUNS_PER_READING = 10

_IDLE_WATTS = 20
_EXTRA_WATTS_AT_FULL_LOAD = 280
_IDLE_CELSIUS = 32
_EXTRA_CELSIUS_AT_FULL_LOAD = 40


def generate(
    gpus: Sequence[Gpu], runs: Sequence[GeneratedRun], period: Span, *, for_whole_retention: bool = False
) -> None:
    """Store samples and their means for as far back as the charts show them.

    With `for_whole_retention`, they go as far back as a real site keeps them.
    """
    rng = random.Random(0)
    for gpu in gpus:
        busy_spans = sorted(run.span for run in runs if run.gpu == gpu)
        for level in telemetry.LEVELS:
            max_age = level.kept if for_whole_retention else level.longest_chart
            times = _reading_times(level, period, max_age)
            _store_readings(level, _draw_readings(rng, gpu, busy_spans, times))


def _reading_times(level: telemetry.Level, period: Span, max_age: timedelta) -> range:
    """Return the Unix times of a level's readings. They are multiples of its interval, which is the range's step."""
    interval_seconds = level.seconds or _SAMPLE_INTERVAL_SECONDS
    earliest = max(period.start, period.end - max_age.total_seconds())
    first_time = int(earliest // interval_seconds + 1) * interval_seconds
    # A mean exists only for an interval that is over.
    end = int(period.end - level.seconds)
    return range(first_time, end, interval_seconds)


def _draw_readings(rng: random.Random, gpu: Gpu, busy_spans: list[Span], times: range) -> Iterator[dict[str, Any]]:
    gpu_memory_mib = gpu.memory_mib or 0
    for time in times:
        busy_share = _busy_seconds(busy_spans, time, time + times.step) / times.step
        load = busy_share * rng.uniform(0.88, 0.97)
        yield {
            "gpu_id": gpu.pk,
            "at": instant(time),
            "utilisation_percent": round(100 * load),
            "memory_used_mib": round(busy_share * gpu_memory_mib / 2),
            "power_watts": round(_IDLE_WATTS + _EXTRA_WATTS_AT_FULL_LOAD * load),
            "temperature_celsius": round(_IDLE_CELSIUS + _EXTRA_CELSIUS_AT_FULL_LOAD * load),
        }


def _busy_seconds(busy_spans: list[Span], start: float, end: float) -> float:
    """Return how much of an interval the sorted spans cover."""
    begun_count = bisect_right(busy_spans, Span(end, 0))
    latest_spans = busy_spans[max(0, begun_count - _MAX_RUNS_PER_READING) : begun_count]
    total = 0.0
    for span in latest_spans:
        overlap = min(span.end, end) - max(span.start, start)
        total += max(0, overlap)
    return total


@transaction.atomic
def _store_readings(level: telemetry.Level, readings: Iterator[dict[str, Any]]) -> None:
    if level.seconds:
        means = (MeanSample(seconds=level.seconds, **fields) for fields in readings)
        MeanSample.objects.bulk_create(means, ignore_conflicts=True)
    else:
        Sample.objects.bulk_create(Sample(**fields) for fields in readings)
