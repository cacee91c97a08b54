"""Asking the model that serves."""

import logging
from collections.abc import Sequence
from functools import lru_cache

from django.db.models import Max

import predictor
from gputide.core.history.runs import Job
from reservations.models import Gpu, PastRun, Task, TrainedModel

logger = logging.getLogger(__name__)

_MAX_FOLLOWED_RUNS = 500


def jobs(pairs: Sequence[tuple[Task, str]]) -> list[Job]:
    """For tasks, each on one kind of GPU."""
    tflops = dict(Gpu.objects.filter(simulated=False).order_by().values_list("model").annotate(Max("tflops")))
    return [
        Job(
            user=task.user.username,
            workload=task.program.workload,
            variant=task.program.variant,
            gpu_model=kind,
            gpu_tflops=tflops.get(kind),
            gpus=task.resources.gpus,
            cpus=task.resources.cpus,
            memory_mib=task.resources.memory_mib,
            limit_seconds=task.timing.max_time_seconds,
            work_units=task.program.work_units,
            params=task.program.params,
        )
        for task, kind in pairs
    ]


def predict(pairs: Sequence[tuple[Task, str]]) -> tuple[int | None, list[predictor.Prediction]]:
    """The model's version and its answers. With no model, or a broken one, there are none: a booking never waits."""
    if not pairs or (stored := TrainedModel.objects.serving()) is None or load(stored) is None:
        return None, []
    last_run_id = PastRun.objects.values_list("pk", flat=True).last()
    asked = jobs(pairs)
    try:
        return stored.pk, up_to_date(stored, last_run_id).predict(asked)
    except Exception:
        logger.exception("%s failed, so the default time is booked.", stored)
        return None, []


def load(stored: TrainedModel) -> predictor.Model | None:
    return _load(stored, stored.sha256)


def up_to_date(stored: TrainedModel, last_run_id: int | None) -> predictor.Model:
    """With the runs that have ended here since it was trained."""
    return _up_to_date(stored, stored.sha256, last_run_id)


# Each hash is there for the cache: a restored database may use a version's number again.
@lru_cache(maxsize=1)
def _load(stored: TrainedModel, sha256: str) -> predictor.Model | None:
    try:
        model = predictor.Model.loads(stored.text)
        model.predict([Job()])
    except Exception:
        logger.exception("%s cannot be loaded, so the default time is booked until it is replaced.", stored)
        return None
    return model


@lru_cache(maxsize=1)
def _up_to_date(stored: TrainedModel, sha256: str, last_run_id: int | None) -> predictor.Model:
    model = load(stored)
    assert model
    since = PastRun.objects.filter(pk__gt=stored.last_run_id, pk__lte=last_run_id or 0, is_imported=False)
    return model.after([row.run for row in reversed(since.order_by("-pk")[:_MAX_FOLLOWED_RUNS])])
