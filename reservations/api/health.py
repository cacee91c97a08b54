"""For load balancers and monitoring. Neither route needs a token, so they give only totals."""

from collections.abc import Iterator
from dataclasses import asdict
from math import nan

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reservations.services.accounting import site_figures
from reservations.services.base import health


def healthz(request: HttpRequest) -> JsonResponse:
    """With `?web`, the workers do not count: restarting a web server would not mend them."""
    found = health.check()
    is_well = found.status != "database_unreachable" if "web" in request.GET else found.status == "ok"
    return JsonResponse(asdict(found) | {"detail": health.ADVICE[found.status]}, status=200 if is_well else 503)


def metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(generate_latest(_Totals()), content_type=CONTENT_TYPE_LATEST)


class _Totals(Collector):
    """They come from the database, so it does not matter which web server is asked."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        found = health.check()
        waiting_since = site_figures.longest_pending_since() or timezone.now()
        yield _counts("tasks", "Tasks, by state.", "state", site_figures.count_tasks_by_state())
        yield _counts("gpus", "GPUs, by status.", "status", site_figures.count_gpus_by_status())
        for name, meaning, value in (
            ("healthy", "1 if /healthz is ok.", found.status == "ok"),
            ("sweep_age_seconds", "Since a worker last swept.", found.sweep_age_seconds),
            ("planner_age_seconds", "Since the planner last kept up.", found.planner_age_seconds),
            ("hosts_online", "Hosts that report.", site_figures.count_hosts(online=True)),
            ("hosts_offline", "Hosts that have joined, and do not report.", site_figures.count_hosts(online=False)),
            ("gpus_in_use", "GPUs that a task or a hold has.", site_figures.count_gpus_in_use()),
            ("longest_pending_seconds", "Of a task with no place.", (timezone.now() - waiting_since).total_seconds()),
            ("unsent_messages", "Mail and chat messages that wait.", site_figures.count_unsent_messages()),
        ):
            yield GaugeMetricFamily(f"gputide_{name}", meaning, nan if value is None else value)


def _counts(name: str, meaning: str, label: str, counts: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gputide_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
