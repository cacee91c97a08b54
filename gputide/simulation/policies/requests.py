"""Simulated tasks as the scheduler sees them."""

from dataclasses import replace
from math import inf

from gputide.simulation.tasks import Task
from scheduler import NO_GPU, Request, RunTime

GPU_KIND = "GPU"
"""Simulated cards are all of one kind, so a run's recorded time holds on each."""


def request_for(task: Task, time: RunTime, piece_time: RunTime | None = None) -> Request:
    """With a `piece_time`, the task may be paused."""
    request = _plain_request(task, time)
    if piece_time is None:
        return request
    request = replace(request, pausable=True, piece_times={GPU_KIND: piece_time})
    if task.paused_in is None:
        return request
    return replace(request.in_pieces, host=task.paused_in.host, paused_on=task.paused_in.gpus[0])


def _plain_request(task: Task, time: RunTime) -> Request:
    kind = GPU_KIND if task.gpus else NO_GPU
    return Request(
        task=task.id,
        run_times={kind: time},
        gpus=task.gpus,
        cpus=task.cpus,
        memory_mib=0,
        launch_seconds=task.start_up_seconds,
        grace_seconds=task.grace_seconds,
        resumable=task.resumable,
        prefer_start_by=inf if task.promised_start is None else task.promised_start,
        user=task.job.user or task.id,
        submitted_at=task.submitted_at,
        displaced=task.displaced,
    )
