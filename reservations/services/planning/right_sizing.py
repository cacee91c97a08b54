"""Right-sizing: giving a task fewer CPUs or less memory than it asks for, if similar runs were as fast with that."""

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
from reservations.services.prediction import serving_model, trials

logger = logging.getLogger(__name__)


def is_automatic(user: User) -> bool:
    """Whether the user's tasks are right-sized unless they say otherwise."""
    return user.right_size or settings.RIGHT_SIZE


def trim(task: Task) -> bool:
    """Lower an unsaved task's CPUs and memory to what is enough, and return whether either has changed."""
    enough = _find_size_that_is_enough(task)
    if enough is None:
        return False
    resources = task.resources
    asked = Size(resources.cpus, resources.memory_mib)
    # Too little memory ends a task, so memory is taken only from one that could then run again.
    if enough.memory_mib != resources.memory_mib and _could_run_again(task):
        resources.memory_mib = enough.memory_mib
    resources.cpus = enough.cpus or resources.cpus
    has_changed = asked != Size(resources.cpus, resources.memory_mib)
    resources.untrimmed = asdict(asked) if has_changed else None
    return has_changed


def has_less_memory(task: Task) -> bool:
    """Whether right-sizing has given the task less memory than it asked for."""
    asked = task.resources.untrimmed
    return asked is not None and asked["memory_mib"] != task.resources.memory_mib


def restore_asked_size(task: Task) -> None:
    resources = task.resources
    assert resources.untrimmed
    resources.cpus = resources.untrimmed["cpus"]
    resources.memory_mib = resources.untrimmed["memory_mib"]
    resources.untrimmed = None
    resources.save()


def describe_sizes(task: Task) -> tuple[str, str]:
    """Say what a trimmed task asked for and what it has. A resource that was not trimmed is left out of both."""
    resources = task.resources
    assert resources.untrimmed
    asked = Size(**resources.untrimmed)
    asked_parts = []
    given_parts = []
    if asked.cpus and asked.cpus != resources.cpus:
        asked_parts.append(counted(asked.cpus, "CPU"))
        given_parts.append(counted(resources.cpus, "CPU"))
    if asked.memory_mib and resources.memory_mib and has_less_memory(task):
        asked_parts.append(f"{describe_mib(asked.memory_mib)} of memory")
        given_parts.append(describe_mib(resources.memory_mib))
    return " and ".join(asked_parts), " and ".join(given_parts)


def explain_trimming(task: Task) -> str:
    asked, given = describe_sizes(task)
    explanation = f"Right-sized from {asked} to {given}, which should be as fast."
    if has_less_memory(task):
        explanation += " If it runs out of memory, it runs again as you asked, at no charge."
    return explanation


def _find_size_that_is_enough(task: Task) -> Size | None:
    """Return None if the task has nothing to give up, or if there are no past runs to go by."""
    workload = task.program.workload
    asks_for_the_least = task.resources.cpus == 1 and not task.resources.memory_mib
    if task.is_hold or task.is_check or not workload or asks_for_the_least:
        return None
    latest_run = PastRun.objects.filter(workload=workload).values_list("pk", "fingerprint").last()
    if latest_run is None:
        return None
    try:
        sizer = _fit_sizer(workload, task.program.variant, task.resources.gpus, latest_run)
        (job,) = serving_model.jobs([(task, "")])  # The kind of GPU is not known yet.
        return sizer.trim(job)
    except Exception:
        logger.exception("The workload %s cannot be sized, so its tasks get what they ask for.", workload)
        return None


def _could_run_again(task: Task) -> bool:
    if not task.timing.requeue or task.timing.start_at or task.timing.deadline:
        return False
    now = timezone.now()
    request = scheduler_requests.request(task, {}, now)
    return scheduler.never_fits(request, fleet_cache.offered_fleet(now)) is None


@lru_cache(maxsize=64)
def _fit_sizer(workload: str, variant: str, gpus: int, latest_run: tuple[int, str]) -> Sizer:
    """`latest_run` is an id and a fingerprint. It is part of the cache's key, so each new run leads to a new fit."""
    latest_run_id, _ = latest_run
    newest_first = PastRun.objects.filter(workload=workload, pk__lte=latest_run_id).order_by("-pk")[:MAX_RUNS]
    # A trial's pace would explain a slowdown that too few CPUs have caused, and the CPUs would then seem not to matter.
    runs = [trials.without_measurements(past_run.run) for past_run in reversed(newest_first)]
    similar_runs = [run for run in runs if run.job.variant == variant and (run.job.gpus or 0) == gpus]
    return Sizer(similar_runs, settings.BOOSTER)
