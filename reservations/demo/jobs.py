"""Made-up tasks, and how long each would take to run."""

import random
from typing import NamedTuple

from gputide.core.gpus import is_model
from reservations.models import Task, User
from reservations.services.prediction import command_features

_SAMPLE_TASK_NAME = "Train the sample model"
# This share of the tasks runs the demo's real script, so that the predictor knows the script from the start.
_SAMPLE_TASK_SHARE = 0.25
# An epoch of that script takes this long on any simulated GPU.
_SECONDS_PER_EPOCH = 0.31
_MIN_SAMPLE_SECONDS = 10
_SAMPLE_NOISE = 0.02
_SPEEDUP_BY_GPU_MODEL = {"H100": 2.4, "A100": 1.4}


class GeneratedTask(NamedTuple):
    task: Task
    """The task, which is not saved."""
    run_seconds: float


class _Workload(NamedTuple):
    title: str
    unit: str
    seconds_per_unit: float
    noise: float
    """The standard deviation of the logarithm of the run time."""


_WORKLOADS = (
    _Workload("Fine-tune the captioner", unit="steps", seconds_per_unit=0.9, noise=0.05),
    _Workload("Segment the microscope scans", unit="images", seconds_per_unit=2.2, noise=0.08),
    _Workload("Fold the candidate proteins", unit="sequences", seconds_per_unit=40, noise=0.2),
)


def sample_command(run_seconds: float) -> list[str]:
    """Return the command with which the demo's real script runs for about this long."""
    epochs = max(1, round(run_seconds / _SECONDS_PER_EPOCH))
    return ["python", "train.py", "--epochs", str(epochs)]


def generate(rng: random.Random, user: User, gpu_kind: str, usual_seconds: float) -> GeneratedTask:
    """Make up a task that is labelled as generated, and its run time on this kind of GPU."""
    rough_seconds = usual_seconds * rng.lognormvariate(-0.3, 0.8)
    if rng.random() < _SAMPLE_TASK_SHARE:
        generated = _generate_sample_task(rng, user, rough_seconds)
    else:
        generated = _generate_workload_task(rng, user, gpu_kind, rough_seconds)
    task = generated.task
    task.name += " (generated)"
    task.program.params = task.program.params | {"generated": "yes"}
    return generated


def _generate_sample_task(rng: random.Random, user: User, longest_seconds: float) -> GeneratedTask:
    # A random root spreads the lengths down to a few seconds, which is how long a visitor's own runs take.
    planned_seconds = max(_MIN_SAMPLE_SECONDS, longest_seconds ** rng.uniform(0.3, 1))
    task = Task.build(user=user, name=_SAMPLE_TASK_NAME, command=sample_command(planned_seconds))
    command_features.from_command(task, project_name="")
    return GeneratedTask(task, run_seconds=planned_seconds * rng.lognormvariate(0, _SAMPLE_NOISE))


def _generate_workload_task(rng: random.Random, user: User, gpu_kind: str, rough_seconds: float) -> GeneratedTask:
    workload = rng.choice(_WORKLOADS)
    units = max(1, round(rough_seconds / workload.seconds_per_unit))
    command = ["python", "run.py", f"--{workload.unit}", str(units)]
    task = Task.build(user=user, name=workload.title, command=command, workload=workload.title, work_units=units)
    typical_seconds = units * workload.seconds_per_unit / _speedup(gpu_kind)
    return GeneratedTask(task, run_seconds=typical_seconds * rng.lognormvariate(0, workload.noise))


def _speedup(gpu_kind: str) -> float:
    for model, speedup in _SPEEDUP_BY_GPU_MODEL.items():
        if is_model(gpu_kind, model):
            return speedup
    return 1
