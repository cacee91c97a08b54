"""Filling in what a borrower did not say about a task, for the predictor."""

from gputide.core.limits import MAX_LABEL
from gputide.core.tables.reading import plain_name
from predictor import commands
from reservations.models import PastRun, Task


def from_command(draft: Task) -> None:
    reading, username = commands.read(draft.program.command), draft.user.username
    unit, amount = reading.work or ("", None)
    is_script = draft.program.slurm is not None and draft.program.command[1:2] != ["-c"]
    program = (is_script and draft.name) or reading.program
    if not draft.program.workload and draft.name and (is_script or draft.program.slurm is None):
        # Slurm knows a job by its name, so that is how its imported runs are found.
        imported = PastRun.objects.filter(workload=draft.name, is_imported=True, job__user=username)
        draft.program.workload = draft.name if imported.exists() else ""
    if not draft.program.workload:
        # One person's `python train.py` says little about another's, and epochs say little about steps.
        counted_in = f", by {unit}" if unit and draft.program.work_units is None else ""
        draft.program.workload = f"{username}: {program}"[: MAX_LABEL - len(counted_in)] + counted_in
    draft.program.variant = draft.program.variant or reading.variant
    spare = {unit: amount} if amount and draft.program.work_units else {}
    draft.program.work_units = draft.program.work_units or amount
    draft.program.params = (
        spare | reading.params | {plain_name(name): value for name, value in draft.program.params.items()}
    )
