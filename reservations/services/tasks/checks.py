"""Checks, which run a task at once for a short time. That shows a typo before the real run, and measures the pace."""

from dataclasses import replace
from datetime import datetime

import scheduler
from gputide.core.units import MINUTE, describe_duration
from reservations.models import Task, TaskResources, TaskTiming
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import estimates

# Owners who allow checks without a GPU outside lent time are promised that those take no longer than this.
_USUAL_SECONDS = MINUTE
_GRACE_SECONDS = 5
_MEMORY_WITHOUT_GPU_MIB = 2048


def fit_to_what_is_free(task: Task, asked_seconds: int | None, now: datetime) -> list[str]:
    """Make an unsaved task ask for a short time on what is free now, and return notes for its borrower.

    It gets its own resources, or else any one GPU, or else none.
    """
    run_seconds = asked_seconds or _USUAL_SECONDS
    if run_seconds > _USUAL_SECONDS and not task.resources.gpus:
        raise Invalid("check_seconds", "A check with no GPU runs for one minute at most.")
    _ask_to_start_now(task.timing, run_seconds)
    fleet = fleet_cache.fleet(now)
    if _can_start_at_once(task, fleet, now):
        return []

    task.resources.is_stand_in = True
    task.timing.time_seconds = min(run_seconds, _USUAL_SECONDS)
    _ask_for_any_one_gpu(task.resources)
    if not _can_start_at_once(task, fleet, now):
        _ask_for_no_gpu(task.resources)
        if not _can_start_at_once(task, fleet, now):
            raise Conflict(
                "nothing_free",
                "No suitable host has both a GPU and a CPU free now, and none can run a check without a GPU. "
                "Try again in lent time, or book the task without a check.",
            )
    stand_in = "one GPU of any kind and one CPU" if task.resources.gpus else "no GPU"
    return [
        f"What the task asks for is not available for {describe_duration(run_seconds)} now, "
        f"so the check gets {stand_in}. It can show a mistake, but it cannot measure the run time."
    ]


def _ask_to_start_now(timing: TaskTiming, run_seconds: int) -> None:
    timing.time_seconds = run_seconds
    timing.max_time_seconds = None
    timing.risk = None

    timing.start_at = None
    timing.end_at = None
    timing.not_before = None
    timing.latest_start = None
    timing.deadline = None

    timing.grace_seconds = _GRACE_SECONDS
    timing.signal_name = ""
    timing.warning_seconds = 0
    timing.requeue = False
    timing.resumable = False


def _ask_for_any_one_gpu(resources: TaskResources) -> None:
    resources.gpus = 1
    resources.gpu_model = ""
    resources.min_gpu_memory_mib = None
    resources.gpu_share_mib = None
    resources.cpus = 1
    resources.memory_mib = None


def _ask_for_no_gpu(resources: TaskResources) -> None:
    resources.gpus = 0
    resources.memory_mib = _MEMORY_WITHOUT_GPU_MIB


def _can_start_at_once(task: Task, fleet: scheduler.Fleet, now: datetime) -> bool:
    run_times = estimates.forecast(task, fleet).run_times()
    request = scheduler_requests.request(task, run_times, now)
    # A check does wait for its data sets to reach the host, so the time for that is left out here.
    at_once = replace(request, start_by=now.timestamp(), dataset_seconds={})
    return scheduler.place(at_once, fleet, now.timestamp()) is not None
