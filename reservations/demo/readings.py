"""The telemetry that made-up tasks would have left."""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from django.db import transaction

from gputide.core.spans import Span
from reservations.demo.past import Use
from reservations.models import Gpu, MeanSample, Sample
from reservations.services.accounting import telemetry
from reservations.services.base.clock import instant

_SAMPLE_SECONDS = 10


def make_up(gpus: Sequence[Gpu], uses: Sequence[Use], within: Span, *, as_kept: bool = False) -> None:
    """As much as the charts show, or else as much as a real site keeps."""
    rng = random.Random(0)
    for gpu in gpus:
        busy = sorted(use.span for use in uses if use.gpu == gpu)
        for level in telemetry.LEVELS:
            first = max(within.start, within.end - (level.kept if as_kept else level.longest_chart).total_seconds())
            step = level.seconds or _SAMPLE_SECONDS
            rows = _rows(rng, gpu, busy, range(int(first // step + 1) * step, int(within.end - level.seconds), step))
            with transaction.atomic():
                if level.seconds:
                    means = (MeanSample(seconds=level.seconds, **row) for row in rows)
                    MeanSample.objects.bulk_create(means, ignore_conflicts=True)
                else:
                    Sample.objects.bulk_create(Sample(**row) for row in rows)


def _rows(rng: random.Random, gpu: Gpu, busy: list[Span], times: range) -> Iterator[dict[str, Any]]:
    for at in times:
        last = bisect_right(busy, Span(at + times.step, 0))
        near = busy[max(0, last - 10) : last]
        share = sum(max(0, min(end, at + times.step) - max(start, at)) for start, end in near) / times.step
        load = share * rng.uniform(0.88, 0.97)
        yield {
            "gpu_id": gpu.pk,
            "at": instant(at),
            "utilisation_percent": round(100 * load),
            "memory_used_mib": round(share * (gpu.memory_mib or 0) / 2),
            "power_watts": round(20 + 280 * load),
            "temperature_celsius": round(32 + 40 * load),
        }
