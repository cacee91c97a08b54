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
    draft.time_seconds, draft.grace_seconds, draft.requeue = SECONDS, _GRACE_SECONDS, False
    draft.max_time_seconds = draft.risk = None
    draft.start_at = draft.not_before = draft.latest_start = draft.deadline = None
    draft.resumable, draft.signal_name, draft.warning_seconds = False, "", 0
    fleet = fleet_cache.fleet(now)

    def is_free() -> bool:
        request = scheduler_requests.request(draft, estimates.forecast(draft, fleet).run_times(), now)
        at_once = replace(request, start_by=now.timestamp(), dataset_seconds={})  # it waits for those, but no longer
        return scheduler.place(at_once, fleet, now.timestamp()) is not None

    if is_free():
        return
    draft.gpu_share_mib = None
    draft.gpus, draft.gpu_model, draft.min_gpu_memory_mib, draft.cpus, draft.memory_mib = 1, "", None, 1, None
    if is_free():
        return
    draft.gpus, draft.memory_mib = 0, _MEMORY_MIB
    if not is_free():
        raise Conflict("nothing_free", "No suitable GPU is free now, and no host allows a check without one.")
