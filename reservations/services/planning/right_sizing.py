"""Right-sizing: giving a task fewer CPUs or less memory than it asks for, where its like were as fast with that."""

import logging
from dataclasses import asdict
from functools import lru_cache

from django.conf import settings
from django.utils import timezone

import scheduler
from gputide.core.units import counted, describe_mib
from predictor.sizing import MAX_RUNS, Size, Sizer
from reservations.models import PastRun, Task, User
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import serving_model

logger = logging.getLogger(__name__)


def is_automatic(user: User) -> bool:
    return user.right_size or settings.RIGHT_SIZE


def trim(task: Task) -> bool:
    """Return whether a draft has changed. One that could not be run again keeps its memory."""
    if (
        task.is_hold
        or task.is_check
        or not task.program.workload
        or (task.resources.cpus == 1 and not task.resources.memory_mib)
    ):
        return False
    if (
        latest := PastRun.objects.filter(workload=task.program.workload).values_list("pk", "fingerprint").last()
    ) is None:
        return False
    try:
        enough = _sizer(task.program.workload, task.program.variant, task.resources.gpus, latest).trim(
            *serving_model.jobs([(task, "")])
        )
    except Exception:
        logger.exception("The workload %s cannot be sized, so its tasks get what they ask for.", task.program.workload)
        return False
    asked = Size(task.resources.cpus, task.resources.memory_mib)
    if enough.memory_mib != task.resources.memory_mib and _could_run_again(task):
        task.resources.memory_mib = enough.memory_mib
    task.resources.cpus = enough.cpus or task.resources.cpus
    task.resources.untrimmed = None if asked == Size(task.resources.cpus, task.resources.memory_mib) else asdict(asked)
    return task.resources.untrimmed is not None


def has_less_memory(task: Task) -> bool:
    return task.resources.untrimmed is not None and task.resources.untrimmed["memory_mib"] != task.resources.memory_mib


def restore(task: Task) -> None:
    assert task.resources.untrimmed
    task.resources.cpus, task.resources.memory_mib, task.resources.untrimmed = (
        task.resources.untrimmed["cpus"],
        task.resources.untrimmed["memory_mib"],
        None,
    )
    task.resources.save()


def described(task: Task) -> tuple[str, str]:
    """What a trimmed task asked for and what it has, each without what is the same."""
    assert task.resources.untrimmed
    asked, pairs = Size(**task.resources.untrimmed), []
    if asked.cpus and asked.cpus != task.resources.cpus:
        pairs.append((counted(asked.cpus, "CPU"), counted(task.resources.cpus, "CPU")))
    if asked.memory_mib and task.resources.memory_mib and has_less_memory(task):
        pairs.append((f"{describe_mib(asked.memory_mib)} of memory", describe_mib(task.resources.memory_mib)))
    before, after = (" and ".join(side) for side in zip(*pairs, strict=True))
    return before, after


def note(task: Task) -> str:
    before, after = described(task)
    again = " If it runs out of memory, it runs again as you asked, at no charge." * has_less_memory(task)
    return f"Right-sized from {before} to {after}, which should be as fast.{again}"


def _could_run_again(task: Task) -> bool:
    if not task.timing.requeue or task.timing.start_at or task.timing.deadline:
        return False
    now = timezone.now()
    return scheduler.never_fits(scheduler_requests.request(task, {}, now), fleet_cache.offered(now)) is None


@lru_cache(maxsize=64)
def _sizer(workload: str, variant: str, gpus: int, latest: tuple[int, str]) -> Sizer:
    """It is fitted when it is first asked, and again after each run."""
    rows = PastRun.objects.filter(workload=workload, pk__lte=latest[0]).order_by("-pk")[:MAX_RUNS]
    runs = [row.run for row in reversed(rows)]
    return Sizer([run for run in runs if (run.job.variant, run.job.gpus or 0) == (variant, gpus)], settings.BOOSTER)
