"""The data for the charts of GPUs' readings."""

from collections.abc import Sequence
from datetime import datetime

from django.http import JsonResponse
from django.utils import timezone

from reservations.models import Gpu
from reservations.services.accounting import telemetry


def readings_response(gpus: Sequence[Gpu], start: datetime, end: datetime) -> JsonResponse:
    """Send the readings in the form that charts.js draws, with one line for each GPU."""
    series = telemetry.series(gpus, start, end, timezone.now())
    line_names = [f"GPU {gpu.index}" for gpu in gpus]
    return JsonResponse({"times": series.times, "lines": line_names, **series.readings})
