"""Figures about the whole site, for monitoring and for the operators' pages."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.db.models import Count, Min, QuerySet

from reservations.models import Delivery, Gpu, Host, HourOfDemand, Reservation, State, Task, TrainedModel
from reservations.models.tasks import FINAL_STATES

_UNENDED_STATES = [state for state in State if state not in FINAL_STATES]


def count_tasks_by_state() -> dict[str, int]:
    return _count_by(_runnable_tasks(), "state", State.values)


def count_unended_tasks_by_state() -> dict[str, int]:
    return _count_by(_runnable_tasks().filter(state__in=_UNENDED_STATES), "state", _UNENDED_STATES)


def longest_pending_since() -> datetime | None:
    """Return when the task that has waited longest for a place became ready to run."""
    since: datetime | None = _pending_tasks().aggregate(since=Min("ready_at"))["since"]
    return since


def pending_reasons() -> list[Mapping[str, Any]]:
    """Return why tasks are pending, with the most common reason first.

    Each entry has the `reason`, the `count` of tasks, `since` when the oldest exists, and an `example` of a message.
    """
    by_reason = _pending_tasks().values("reason")
    summaries = by_reason.annotate(count=Count("pk"), since=Min("created_at"), example=Min("message"))
    return list(summaries.order_by("-count"))


def count_joined_hosts() -> int:
    return _joined_hosts().count()


def count_hosts(*, online: bool) -> int:
    return _joined_hosts().filter(online=online).count()


def offline_hosts() -> list[Host]:
    return list(_joined_hosts().filter(online=False).order_by("name"))


def hosts_with_old_agent() -> list[Host]:
    hosts = _joined_hosts().only("name", "agent_version").order_by("name")
    return [host for host in hosts if host.has_old_agent]


def count_gpus_by_status() -> dict[str, int]:
    return _count_by(Gpu.objects.filter(host__in=_joined_hosts()), "status", Gpu.Status.values)


def count_gpus_in_use() -> int:
    """Count the GPUs that a task or a hold has. A GPU that several tasks share counts once."""
    granted = Reservation.objects.filter(stage=Reservation.Stage.GRANTED)
    gpus: set[tuple[str, str]] = set()
    for host_id, uuids in granted.values_list("host", "gpu_uuids"):
        gpus.update((host_id, uuid) for uuid in uuids)
    return len(gpus)


def count_unsent_messages() -> int:
    return Delivery.objects.count()


def failing_deliveries() -> QuerySet[Delivery]:
    """Return the messages whose last try failed, oldest first."""
    return Delivery.objects.exclude(problem="").select_related("destination").order_by("created_at")


def model_in_use() -> TrainedModel | None:
    return TrainedModel.objects.serving()


def trained_models() -> QuerySet[TrainedModel]:
    """Return the predictor's models, newest first, without their large texts."""
    return TrainedModel.objects.defer("text").order_by("-pk")


def measured_demand_since(since: datetime) -> list[HourOfDemand]:
    """Return the hours whose demand has been measured, in order."""
    hours = HourOfDemand.objects.filter(at__gt=since).order_by("at")
    return [hour for hour in hours if hour.demand]


def _runnable_tasks() -> QuerySet[Task]:
    """Return all tasks but arrays, which are counted by their parts."""
    return Task.objects.filter(array_size=0)


def _pending_tasks() -> QuerySet[Task]:
    return _runnable_tasks().filter(state=State.PENDING)


def _joined_hosts() -> QuerySet[Host]:
    return Host.objects.filter(removed_at=None).exclude(seen_at=None)


def _count_by(rows: QuerySet, field: str, values: list[Any]) -> dict[str, int]:
    """Count the rows that have each of `values` in `field`."""
    counts = dict(rows.order_by().values_list(field).annotate(count=Count("*")))
    return {value: counts.get(value, 0) for value in values}
