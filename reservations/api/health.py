"""For load balancers and monitoring. Neither route needs a token, so they give only totals."""

from django.db import DatabaseError
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone

from reservations.models import Host, State, Task
from reservations.services import pulses


def _sweep_age_seconds() -> float | None:
    last = pulses.last(pulses.SWEEP)
    return round((timezone.now() - last).total_seconds(), 1) if last else None


def healthz(request: HttpRequest) -> JsonResponse:
    try:
        return JsonResponse({"status": "ok", "sweep_age_seconds": _sweep_age_seconds()})
    except DatabaseError:
        return JsonResponse({"status": "database_unreachable"}, status=503)


def metrics(request: HttpRequest) -> HttpResponse:
    """In Prometheus's text format."""
    tasks = dict(Task.objects.values_list("state").annotate(Count("pk")))
    age = _sweep_age_seconds()
    lines = [
        "# TYPE gputide_tasks gauge",
        *(f'gputide_tasks{{state="{state}"}} {tasks.get(state, 0)}' for state in State.values),
        "# TYPE gputide_hosts_online gauge",
        f"gputide_hosts_online {Host.objects.filter(online=True).count()}",
        "# TYPE gputide_sweep_age_seconds gauge",
        f"gputide_sweep_age_seconds {'NaN' if age is None else age}",
    ]
    return HttpResponse("\n".join(lines) + "\n", content_type="text/plain; version=0.0.4")
