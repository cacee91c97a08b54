"""What a Slurm batch script finds of Slurm.

`SLURM_NTASKS`, `SLURM_PROCID` and their like are never set. Frameworks take them as a sign that Slurm has started all
of their workers, and wait for those.
"""

import re
import secrets

from reservations.models import Reservation, Task

_LEAST_NUMBER, _MOST_NUMBER = 10**9, 2**31


def job_numbers(count: int) -> list[str]:
    """Ids that are numbers, since scripts work out ports and seeds from theirs."""
    free: set[str] = set()
    while len(free) < count:
        drawn = {str(_LEAST_NUMBER + secrets.randbelow(_MOST_NUMBER - _LEAST_NUMBER)) for _ in range(min(count, 500))}
        free |= drawn.difference(Task.objects.filter(pk__in=drawn).values_list("pk", flat=True))
    return list(free)[:count]


def environment(reservation: Reservation, attempt: int) -> dict[str, str]:
    task = reservation.task
    if task.program.slurm is None:
        return {}
    values: dict[str, object] = {
        "JOB_ID": task.pk,
        "JOBID": task.pk,
        "JOB_NAME": task.name,
        "CPUS_PER_TASK": task.resources.cpus,
        "CPUS_ON_NODE": task.resources.cpus,
        "MEM_PER_NODE": reservation.memory_mib,
        "GPUS_ON_NODE": task.resources.gpus,
        "RESTART_COUNT": attempt - 1,
    }
    if task.parent_id:
        values |= {"ARRAY_JOB_ID": task.parent_id, "ARRAY_TASK_ID": task.array_index}
        values |= {f"ARRAY_TASK_{name}": value for name, value in task.program.slurm["array"].items()}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def log_file(reservation: Reservation) -> str:
    """By the patterns of sbatch's `--output`."""
    task = reservation.task
    if task.program.slurm is None:
        return ""
    pattern = task.program.slurm.get("output", "slurm-%A_%a.out" if task.parent_id else "slurm-%j.out")
    values = {"%": "%", "j": task.pk, "J": task.pk, "A": task.origin.pk, "x": task.name, "u": task.user.username}
    values |= {"a": str(task.array_index or 0), "N": reservation.host.name, "n": "0", "t": "0", "s": "batch"}

    def filled(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0]).replace("/", "_")
        return value.zfill(int(match[1] or 0)) if value.isdecimal() else value

    return re.sub(r"%(\d?)(.)", filled, pattern)
