"""Rolling GPUs' samples up into hours, and reading either for a chart."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from django.db.models import Avg, Max

from reservations.models import Host, HourlySample, Sample

SPANS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7), "month": timedelta(days=31)}

_HOUR = timedelta(hours=1)
_KEEP_SAMPLES, _KEEP_HOURS = timedelta(days=7), timedelta(days=400)
_SILENCE = timedelta(minutes=1)


@dataclass(frozen=True)
class Series:
    times: list[float]
    readings: dict[str, list[list[float | None]]]
    """By name, a column for each of the host's GPUs."""


def roll_up(now: datetime) -> None:
    """Each hour that is over, and then whatever is too old. It may run twice, even at once."""
    last = HourlySample.objects.aggregate(last=Max("at"))["last"]
    unrolled = Sample.objects.filter(at__lt=_hour_of(now)).order_by("at").values_list("at", flat=True)
    # The last is done again, since a worker may have died in the middle of it.
    while first := (unrolled.filter(at__gte=last) if last else unrolled).first():
        hour = _hour_of(first)
        samples = Sample.objects.filter(at__gte=hour, at__lt=hour + _HOUR)
        means = samples.values_list("gpu").annotate(*(Avg(name) for name in Sample.READINGS))
        rows = [
            HourlySample(gpu_id=gpu, at=hour, **dict(zip(Sample.READINGS, row, strict=True))) for gpu, *row in means
        ]
        HourlySample.objects.bulk_create(rows, ignore_conflicts=True)
        last = hour + _HOUR
    Sample.objects.filter(at__lt=now - _KEEP_SAMPLES).delete()
    HourlySample.objects.filter(at__lt=now - _KEEP_HOURS).delete()


def series(host: Host, span: str, now: datetime) -> Series:
    """A host samples all of its cards at once, so they share one time axis. A silence is a gap in it."""
    model, longest_step = (Sample, _SILENCE) if span == "hour" else (HourlySample, _HOUR)
    gpu_ids = [gpu.pk for gpu in host.gpus.all()]
    rows = model.objects.filter(gpu__in=gpu_ids, at__gte=now - SPANS[span]).values_list("at", "gpu", *Sample.READINGS)
    found = {(at, gpu_id): readings for at, gpu_id, *readings in rows}
    sampled = sorted({at for at, _ in found})
    times = sorted([*sampled, *(a + longest_step for a, b in pairwise(sampled) if b - a > longest_step)])
    unknown = [None] * len(Sample.READINGS)
    columns = [[found.get((at, gpu_id), unknown) for at in times] for gpu_id in gpu_ids]
    readings = {name: [[row[n] for row in column] for column in columns] for n, name in enumerate(Sample.READINGS)}
    return Series([at.timestamp() for at in times], readings)


def _hour_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
