from collections.abc import Sequence
from datetime import datetime

from django.http import JsonResponse
from django.utils import timezone

from reservations.models import Gpu
from reservations.services.accounting import telemetry


def readings(gpus: Sequence[Gpu], start: datetime, end: datetime) -> JsonResponse:
    """For charts.js."""
    found = telemetry.series(gpus, start, end, timezone.now())
    return JsonResponse({"times": found.times, "lines": [f"GPU {gpu.index}" for gpu in gpus], **found.readings})
