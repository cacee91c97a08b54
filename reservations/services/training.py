"""The predictor's history and models."""

import logging
import re
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import PurePosixPath

from django.conf import settings
from django.db.models import Count, Q
from django.utils import timezone

import predictor
from gputide.core.history import Job
from reservations.models import PastRun, Reservation, State, Task, TrainedModel
from reservations.services import wakeups

logger = logging.getLogger(__name__)

_MAX_RUNS = 100_000
_KEPT_MODELS = 3
_GROWTH_TO_RETRAIN = 0.05
_AGE_TO_RETRAIN = timedelta(minutes=15)


def job(task: Task, gpu_kind: str) -> Job:
    return Job(
        user=task.user.username,
        workload=task.workload or _implied_workload(task),
        variant=task.variant,
        gpu_model=gpu_kind,
        gpus=task.gpus,
        cpus=task.cpus,
        memory_mib=task.memory_mib,
        limit_seconds=task.max_time_seconds,
        work_units=task.work_units,
        params=task.params,
    )


def _implied_workload(task: Task) -> str:
    """The program and its script. One person's `python train.py` says little about another's."""
    program, *arguments = task.command
    script = next((argument for argument in arguments if not argument.startswith("-")), "")
    name = re.sub(r"^python[\d.]+$", "python", PurePosixPath(program).name)
    return f"{task.user.username}: {name} {script.removeprefix('./')}".strip()[:200]


def remember(reservation: Reservation, outcome: str) -> None:
    if reservation.used_seconds is None or reservation.task.is_check:
        return
    ran = job(reservation.task, reservation.gpu_kind)
    PastRun.objects.create(
        reservation=reservation,
        user_id=reservation.user_id,
        host_id=reservation.host_id,
        submitted_at=reservation.task.created_at,
        ended_at=reservation.ended_at,
        workload=ran.workload,
        job=asdict(ran),
        run_seconds=reservation.task.saved_seconds + reservation.used_seconds,
        outcome=outcome,
    )
    wakeups.worker("gputide.train")


def is_due() -> bool:
    completed = PastRun.objects.filter(outcome=State.COMPLETED)
    latest = TrainedModel.objects.defer("text").last()
    if latest is None:
        return completed.count() >= predictor.MIN_RUNS
    new = completed.filter(pk__gt=latest.last_run_id)
    is_old = timezone.now() - latest.created_at > _AGE_TO_RETRAIN
    if new.count() > (0 if is_old else latest.runs * _GROWTH_TO_RETRAIN):
        return True
    # On a busy site, someone's first few runs are no growth at all, yet they change that person's quotes the most.
    workloads = completed.filter(workload__in=new.values("workload")).values("workload")
    counts = workloads.annotate(runs=Count("pk"), known=Count("pk", filter=Q(pk__lte=latest.last_run_id)))
    return counts.filter(runs__gte=predictor.MIN_RUNS, known__lt=predictor.MIN_RUNS).exists()


def train() -> TrainedModel | None:
    rows = list(PastRun.objects.order_by("-pk")[:_MAX_RUNS])[::-1]
    model = predictor.train([row.run for row in rows], settings.BOOSTER)
    if model is None:
        return None
    stored = TrainedModel.objects.create(runs=len(rows), last_run_id=rows[-1].pk, text=model.dumps())
    TrainedModel.objects.filter(pk__lte=stored.pk - _KEPT_MODELS).delete()
    return stored


def predict(jobs: list[Job]) -> list[predictor.Prediction]:
    """Empty where there is no model, or a broken one: a booking never waits for the predictor."""
    latest = TrainedModel.objects.values_list("pk", "created_at").last()
    try:
        return _load(*latest).predict(jobs) if latest and jobs else []
    except Exception:
        logger.exception("The trained model cannot be used, so the default time is booked.")
        return []


@lru_cache(maxsize=1)
def _load(pk: int, created_at: datetime) -> predictor.Model:
    return predictor.Model.loads(TrainedModel.objects.get(pk=pk, created_at=created_at).text)
