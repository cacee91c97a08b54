"""Filling in what a borrower did not say about a task, for the predictor."""

from typing import Any

from gputide.core.limits import MAX_LABEL
from gputide.core.tables.reading import plain_name
from predictor import commands
from reservations.models import PastRun, Task


def from_command(draft: Task, project_name: str) -> None:
    """Fill in a draft's workload, variant, work units and parameters from its command. What the borrower gave wins."""
    program = draft.program
    description = commands.read(program.command)
    unit, amount = description.work or ("", None)
    if not program.workload:
        program.workload = _choose_workload(draft, project_name, description.program, unit)
    program.variant = program.variant or description.variant

    params: dict[str, Any] = {}
    if not program.work_units:
        program.work_units = amount
    elif amount:
        # The borrower counts the work in units of their own, so the command's amount is an ordinary parameter.
        params[unit] = amount
    params.update(description.params)
    for name, value in program.params.items():
        params[plain_name(name)] = value
    program.params = params


def _choose_workload(draft: Task, project_name: str, program_name: str, unit: str) -> str:
    username = draft.user.username
    is_from_slurm = draft.program.slurm is not None
    is_slurm_script = is_from_slurm and draft.program.command[1:2] != ["-c"]
    if draft.name and (is_slurm_script or not is_from_slurm):
        # Slurm knows a job by its name, so that is how its imported runs are found.
        imported_runs = PastRun.objects.filter(workload=draft.name, is_imported=True, job__user=username)
        if imported_runs.exists():
            return draft.name
    if is_slurm_script and draft.name:
        program_name = draft.name
    # The user, the project and the unit are part of the workload, because one `python train.py` says little about
    # another, and a run that is counted in epochs says little about one that is counted in steps.
    project_suffix = f" in {project_name}" if project_name else ""
    unit_suffix = f", by {unit}" if unit and draft.program.work_units is None else ""
    label = f"{username}: {program_name}"
    suffix = project_suffix + unit_suffix
    return label[: MAX_LABEL - len(suffix)] + suffix
