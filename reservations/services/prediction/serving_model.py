"""Loading the serving model, which is the latest accepted one, and asking it for predictions."""

import logging
from collections.abc import Sequence
from functools import lru_cache

from django.db.models import Max

import predictor
from gputide.core.history.runs import Job
from predictor.usgbdt import Usgbdt
from reservations.models import Gpu, PastRun, Task, TrainedModel

logger = logging.getLogger(__name__)

_MAX_RUNS_SINCE_TRAINING = 500

LiveModel = predictor.Model | Usgbdt


def jobs(tasks_on_kinds: Sequence[tuple[Task, str]]) -> list[Job]:
    """Describe tasks for the predictor, each on one kind of GPU."""
    real_gpus = Gpu.objects.filter(simulated=False).order_by()
    tflops_by_model = dict(real_gpus.values_list("model").annotate(Max("tflops")))
    return [
        Job(
            user=task.user.username,
            workload=task.program.workload,
            variant=task.program.variant,
            gpu_model=kind,
            gpu_tflops=tflops_by_model.get(kind),
            gpus=task.resources.gpus,
            cpus=task.resources.cpus,
            memory_mib=task.resources.memory_mib,
            limit_seconds=task.timing.max_time_seconds,
            work_units=task.program.work_units,
            params=task.program.params,
        )
        for task, kind in tasks_on_kinds
    ]


def predict(jobs_to_predict: Sequence[Job]) -> tuple[TrainedModel | None, list[predictor.Prediction]]:
    """Return the serving model's record and its predictions.

    If there is no model or it fails, no predictions are returned, so that a booking never waits for one.
    """
    stored = TrainedModel.objects.serving()
    if stored is None or load(stored) is None:
        return None, []
    last_run_id = PastRun.objects.values_list("pk", flat=True).last()
    try:
        model = load_with_recent_runs(stored, last_run_id)
        return stored, model.predict(jobs_to_predict)
    except Exception:
        logger.exception("%s failed, so the default time is booked.", stored)
        return None, []


def load(stored: TrainedModel) -> LiveModel | None:
    """Return a stored model as it was trained, or None if it cannot be loaded."""
    return _load(stored, stored.sha256)


def load_with_recent_runs(stored: TrainedModel, last_run_id: int | None) -> LiveModel:
    """Return a stored model that also knows of the runs that have ended here since it was trained."""
    return _load_with_recent_runs(stored, stored.sha256, last_run_id)


# In both caches, `sha256` is only part of the key. A restored database may use a version's number for another model.
@lru_cache(maxsize=1)
def _load(stored: TrainedModel, sha256: str) -> LiveModel | None:
    try:
        model = Usgbdt.loads(stored.text) if stored.is_the_papers else predictor.Model.loads(stored.text)
        model.predict([Job()])  # A model that loads may still be unable to predict.
    except Exception:
        logger.exception("%s cannot be loaded, so the default time is booked until it is replaced.", stored)
        return None
    return model


@lru_cache(maxsize=1)
def _load_with_recent_runs(stored: TrainedModel, sha256: str, last_run_id: int | None) -> LiveModel:
    model = load(stored)
    assert model
    since_training = PastRun.objects.filter(pk__gt=stored.last_run_id, pk__lte=last_run_id or 0, is_imported=False)
    newest_first = since_training.order_by("-pk")[:_MAX_RUNS_SINCE_TRAINING]
    return model.after([past_run.run for past_run in reversed(newest_first)])
