"""Simulated tasks as the scheduler sees them."""

from math import inf

from gputide.simulation.tasks import Task
from scheduler import NO_GPU, Request, RunTime

KIND = "GPU"
"""Simulated cards are all of one kind, so a row's run time holds on each."""


def request(task: Task, time: RunTime) -> Request:
    return Request(
        task.id,
        {KIND if task.gpus else NO_GPU: time},
        gpus=task.gpus,
        cpus=task.cpus,
        memory_mib=0,
        launch_seconds=task.launch_seconds,
        grace_seconds=task.grace_seconds,
        resumable=task.resumable,
        prefer_start_by=inf if task.promised_start is None else task.promised_start,
        user=task.job.user or task.id,
        submitted_at=task.submitted_at,
        displaced=task.displaced,
    )


def exactly(task: Task, seconds: int) -> Request:
    return request(task, RunTime(seconds, seconds))
