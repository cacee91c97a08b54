"""Made-up work, and how long it would take."""

import random
from typing import NamedTuple

from gputide.core.gpus import is_model
from reservations.models import Task, User
from reservations.services.prediction import command_features

SAMPLE = "Train the sample model"

_SECONDS_AN_EPOCH = 0.31  # of the demo's real script, on any simulated GPU
_SPEEDS = {"H100": 2.4, "A100": 1.4}


class Workload(NamedTuple):
    title: str
    unit: str
    seconds_a_unit: float
    noise: float


_WORKLOADS = (
    Workload("Fine-tune the captioner", "steps", 0.9, 0.05),
    Workload("Segment the microscope scans", "images", 2.2, 0.08),
    Workload("Fold the candidate proteins", "sequences", 40, 0.2),
)


def sample_command(seconds: float) -> list[str]:
    return ["python", "train.py", "--epochs", str(max(1, round(seconds / _SECONDS_AN_EPOCH)))]


def make_up(rng: random.Random, user: User, gpu_kind: str, usual_seconds: float) -> tuple[Task, float]:
    """A task that is not saved, and the seconds that it takes."""
    seconds = usual_seconds * rng.lognormvariate(-0.3, 0.8)
    if rng.random() < 0.25:
        seconds = max(10, seconds ** rng.uniform(0.3, 1))
        task, noise = Task.build(user=user, name=SAMPLE, command=sample_command(seconds)), 0.02
        command_features.from_command(task)
    else:
        workload = rng.choice(_WORKLOADS)
        units = max(1, round(seconds / workload.seconds_a_unit))
        speed = next((speed for model, speed in _SPEEDS.items() if is_model(gpu_kind, model)), 1)
        command, seconds = ["python", "run.py", f"--{workload.unit}", str(units)], units * workload.seconds_a_unit
        task = Task.build(user=user, name=workload.title, command=command, workload=workload.title, work_units=units)
        seconds, noise = seconds / speed, workload.noise
    task.name += " (generated)"
    task.program.params = task.program.params | {"generated": "yes"}
    return task, seconds * rng.lognormvariate(0, noise)
