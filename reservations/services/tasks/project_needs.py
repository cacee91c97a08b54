"""Settling what a task's project needs of a host, so that its borrower hears before the booking what cannot be had."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
from django.utils import timezone

import scheduler
from gputide.core.errors import InputError, shown
from reservations.models import Input, Task
from reservations.services.files import project_files
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.tasks import model_hub


def settle(task: Task, inputs: Sequence[Input]) -> list[str]:
    """Set the needs of an unsaved task, and return notes for its borrower."""
    notes = _read_from_inputs_unless_given(task, inputs)
    return notes + _give_up_what_no_host_does(task)


def notes_on_models(task: Task, secrets: Mapping[str, str]) -> list[str]:
    """A host may use another hub than the server does, so a model that is not found is no reason to refuse."""
    if task.program.template or "HF_TOKEN" in secrets:
        return []
    return [
        f"The hub has no public model {shown(name)}. A private one needs the secret HF_TOKEN."
        for name in task.program.hub_models
        if not model_hub.look_up(name).exists
    ]


def _read_from_inputs_unless_given(task: Task, inputs: Sequence[Input]) -> list[str]:
    program = task.program
    if not program.install or program.template:
        program.project = None
        return []
    if program.project is not None:
        return []
    try:
        project = project_files.read(task.user_id, inputs, program)
    except (InputError, OSError):
        return []  # The host has the whole folder. It reads it as soon as the task is booked, and names any mistake.
    if project.declares_anything:
        program.project = msgspec.to_builtins(project.needs)
    return list(project.notes)


def _give_up_what_no_host_does(task: Task) -> list[str]:
    """Where the only hosts have an older agent or install nothing, a task still runs as far as they can take it."""
    program = task.program
    needs = program.project_needs
    has_rich_project = needs is not None and not needs.is_plain
    if not (has_rich_project or program.ranks > 1) or _could_run(task):
        return []

    modest = task.copy()
    notes = []
    if needs and has_rich_project:
        modest.program.project = None
        modest.program.install = needs.has_plain_list
        installed = "only requirements.txt, or else the dependencies in pyproject.toml" if needs.has_plain_list else ""
        notes.append(
            "Warning: the project's environment is not honoured, because each host that could run it has an older "
            f"agent or installs nothing. It gets the host's own Python, and {installed or 'no packages'}."
        )
    if program.slurm and program.ranks > 1 and not _could_run(modest):
        modest.program.slurm = program.slurm | {"ntasks": 1}
        notes.append("Warning: `srun` starts its command only once, because each suitable host has an older agent.")
    if not _could_run(modest):
        return []
    task.program = modest.program
    return notes


def _could_run(task: Task) -> bool:
    """Which Pythons and sources a host has is left aside. A task that lacks one of those is refused for it."""
    now = timezone.now()
    request = replace(scheduler_requests.request(task, {}, now), project=None)
    return scheduler.never_fits(request, fleet_cache.offered_fleet(now)) is None
