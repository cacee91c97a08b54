"""A one-minute trial of a task, now, so that a typo shows before the night does."""

from dataclasses import replace
from datetime import datetime

import scheduler
from reservations.models import Task
from reservations.services.base.errors import Conflict
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import estimates

SECONDS = 60
_GRACE_SECONDS = 5
_MEMORY_MIB = 2048


def cut_down(draft: Task, now: datetime) -> None:
    """Ask for what is free at this moment: the task's own GPUs, or any one GPU, or none."""
    draft.timing.time_seconds, draft.timing.grace_seconds, draft.timing.requeue = SECONDS, _GRACE_SECONDS, False
    draft.timing.max_time_seconds = draft.timing.risk = None
    draft.timing.start_at = draft.timing.not_before = draft.timing.latest_start = draft.timing.deadline = None
    draft.timing.resumable, draft.timing.signal_name, draft.timing.warning_seconds = False, "", 0
    fleet = fleet_cache.fleet(now)

    def is_free() -> bool:
        request = scheduler_requests.request(draft, estimates.forecast(draft, fleet).run_times(), now)
        at_once = replace(request, start_by=now.timestamp(), dataset_seconds={})  # it waits for those, but no longer
        return scheduler.place(at_once, fleet, now.timestamp()) is not None

    if is_free():
        return
    draft.resources.gpu_share_mib = None
    (
        draft.resources.gpus,
        draft.resources.gpu_model,
        draft.resources.min_gpu_memory_mib,
        draft.resources.cpus,
        draft.resources.memory_mib,
    ) = 1, "", None, 1, None
    if is_free():
        return
    draft.resources.gpus, draft.resources.memory_mib = 0, _MEMORY_MIB
    if not is_free():
        raise Conflict("nothing_free", "No suitable GPU is free now, and no host allows a check without one.")
