"""Routes for load balancers and monitoring. They need no token, so they give only totals."""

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
    """Say whether the service is working.

    With `?web`, only the database counts, because restarting a web server would not repair the workers.
    """
    report = health.check()
    only_web_counts = "web" in request.GET
    is_healthy = report.status != "database_unreachable" if only_web_counts else report.status == "ok"
    body = asdict(report) | {"detail": health.ADVICE[report.status]}
    return JsonResponse(body, status=200 if is_healthy else 503)


def metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(generate_latest(_SiteCollector()), content_type=CONTENT_TYPE_LATEST)


class _SiteCollector(Collector):
    """Read every metric from the database, so that it does not matter which web server is asked."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = health.check()
        yield _labelled_gauge("tasks", "Tasks, by state.", "state", site_figures.count_tasks_by_state())
        yield _labelled_gauge("gpus", "GPUs, by status.", "status", site_figures.count_gpus_by_status())
        yield _gauge("healthy", "1 if /healthz is ok.", report.status == "ok")
        yield _gauge("sweep_age_seconds", "Since a worker last swept.", report.sweep_age_seconds)
        yield _gauge("planner_age_seconds", "Since the planner last kept up.", report.planner_age_seconds)
        yield _gauge("hosts_online", "Hosts that report.", site_figures.count_hosts(online=True))
        yield _gauge(
            "hosts_offline", "Hosts that have joined, and do not report.", site_figures.count_hosts(online=False)
        )
        yield _gauge("gpus_in_use", "GPUs that a task or a hold has.", site_figures.count_gpus_in_use())
        yield _gauge("longest_pending_seconds", "Of a task with no place.", _longest_pending_seconds())
        yield _gauge("unsent_messages", "Mail and chat messages that wait.", site_figures.count_unsent_messages())


def _longest_pending_seconds() -> float:
    since = site_figures.longest_pending_since()
    return (timezone.now() - since).total_seconds() if since else 0


def _gauge(name: str, description: str, value: float | None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gputide_{name}", description, nan if value is None else value)


def _labelled_gauge(name: str, description: str, label: str, counts: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"gputide_{name}", description, labels=[label])
    for label_value, count in counts.items():
        family.add_metric([label_value], count)
    return family
