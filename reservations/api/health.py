"""For load balancers and monitoring. Neither route needs a token, so they give only totals."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from math import nan

from django.db.models import Count, Min, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reservations.models import Delivery, Gpu, Host, Reservation, State, Task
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
        found, hosts = health.check(), Host.objects.filter(removed_at=None).exclude(seen_at=None)
        tasks = Task.objects.filter(array_size=0)
        waiting_since = tasks.filter(state=State.PENDING).aggregate(since=Min("ready_at"))["since"] or timezone.now()
        granted = Reservation.objects.filter(stage=Reservation.Stage.GRANTED).values_list("host", "gpu_uuids")
        yield _counts("tasks", "Tasks, by state.", tasks, "state", State.values)
        yield _counts("gpus", "GPUs, by status.", Gpu.objects.filter(host__in=hosts), "status", Gpu.Status.values)
        for name, meaning, value in (
            ("healthy", "1 if /healthz is ok.", found.status == "ok"),
            ("sweep_age_seconds", "Since a worker last swept.", found.sweep_age_seconds),
            ("planner_age_seconds", "Since the planner last kept up.", found.planner_age_seconds),
            ("hosts_online", "Hosts that report.", hosts.filter(online=True).count()),
            ("hosts_offline", "Hosts that have joined, and do not report.", hosts.filter(online=False).count()),
            ("gpus_in_use", "GPUs that a task or a hold has.", len({(h, u) for h, uuids in granted for u in uuids})),
            ("longest_pending_seconds", "Of a task with no place.", (timezone.now() - waiting_since).total_seconds()),
            ("unsent_messages", "Mail and chat messages that wait.", Delivery.objects.count()),
        ):
            yield GaugeMetricFamily(f"gputide_{name}", meaning, nan if value is None else value)


def _counts(name: str, meaning: str, rows: QuerySet, field: str, values: Iterable[str]) -> GaugeMetricFamily:
    counts = dict(rows.order_by().values_list(field).annotate(count=Count("*")))
    family = GaugeMetricFamily(f"gputide_{name}", meaning, labels=[field])
    for value in values:
        family.add_metric([value], counts.get(value, 0))
    return family
