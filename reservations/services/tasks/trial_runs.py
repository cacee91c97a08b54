"""Turning a task into a check: a one-minute trial that runs at once, so that a typo shows before the real run."""

from dataclasses import replace
from datetime import datetime

import scheduler
from reservations.models import Task, TaskResources, TaskTiming
from reservations.services.base.errors import Conflict
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import estimates

_RUN_SECONDS = 60
_GRACE_SECONDS = 5
_MEMORY_WITHOUT_GPU_MIB = 2048


def reduce_to_trial(task: Task, now: datetime) -> None:
    """Make an unsaved task ask for one minute on what is free now: its own GPUs, or else any one GPU, or else none."""
    _ask_for_one_minute_now(task.timing)
    fleet = fleet_cache.fleet(now)
    if _can_start_at_once(task, fleet, now):
        return
    _ask_for_any_one_gpu(task.resources)
    if _can_start_at_once(task, fleet, now):
        return
    _ask_for_no_gpu(task.resources)
    if not _can_start_at_once(task, fleet, now):
        raise Conflict("nothing_free", "No suitable GPU is free now, and no host allows a check without one.")


def _ask_for_one_minute_now(timing: TaskTiming) -> None:
    timing.time_seconds = _RUN_SECONDS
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
