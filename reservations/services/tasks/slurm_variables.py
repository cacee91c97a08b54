"""Giving a Slurm batch script the job number, the variables and the log file that it expects from Slurm.

`SLURM_NTASKS`, `SLURM_PROCID` and similar variables are set only by the host's `srun`. Frameworks take them as a sign
that Slurm has started all of their workers, and wait for those.
"""

import re
import secrets

from reservations.models import Reservation, Task

_JOB_NUMBERS = range(10**9, 2**31)
_MAX_NUMBERS_PER_QUERY = 500
# Scripts have their ranks meet at this name, and it is the only one that every sandbox and container can look up.
_NODE_NAME = "localhost"
# As in Slurm, these are set only if the script has given the option.
_OPTIONS_WITH_A_VARIABLE = ("ntasks_per_node", "gpus_per_task")
# A placeholder of sbatch's `--output`, such as `%j` or `%4a`.
_PLACEHOLDER = re.compile(r"%(?P<width>\d?)(?P<letter>.)")


def new_job_numbers(count: int) -> list[str]:
    """Return unused task ids that are numbers. Scripts need those, as they work out ports and seeds from their ids."""
    unused_numbers: set[str] = set()
    batch_size = min(count, _MAX_NUMBERS_PER_QUERY)
    while len(unused_numbers) < count:
        candidates = {str(secrets.choice(_JOB_NUMBERS)) for _ in range(batch_size)}
        taken = Task.objects.filter(pk__in=candidates).values_list("pk", flat=True)
        unused_numbers |= candidates.difference(taken)
    return list(unused_numbers)[:count]


def environment(reservation: Reservation, attempt: int) -> dict[str, str]:
    """Return the `SLURM_` variables of an attempt. A task that is not a batch script gets none."""
    task = reservation.task
    if task.program.slurm is None:
        return {}
    values: dict[str, object] = {
        "JOB_ID": task.pk,
        "JOBID": task.pk,
        "JOB_NAME": task.name,
        "JOB_USER": task.user.username,
        "CLUSTER_NAME": "gputide",
        "NNODES": 1,
        "JOB_NUM_NODES": 1,
        "NODEID": 0,
        "NODELIST": _NODE_NAME,
        "JOB_NODELIST": _NODE_NAME,
        "SUBMIT_HOST": _NODE_NAME,
        "TASKS_PER_NODE": task.program.ranks,
        "CPUS_PER_TASK": max(1, task.resources.cpus // task.program.ranks),
        "JOB_CPUS_PER_NODE": task.resources.cpus,
        "CPUS_ON_NODE": task.resources.cpus,
        "MEM_PER_NODE": reservation.memory_mib,
        "GPUS_ON_NODE": task.resources.gpus,
        "RESTART_COUNT": attempt - 1,
    }
    if gpus := task.resources.gpus:
        values |= {"GPUS": gpus, "GPUS_PER_NODE": gpus, "JOB_GPUS": ",".join(map(str, range(gpus)))}
    for name in _OPTIONS_WITH_A_VARIABLE:
        if name in task.program.slurm:
            values[name.upper()] = task.program.slurm[name]
    if task.parent_id:
        values |= {"ARRAY_JOB_ID": task.parent_id, "ARRAY_TASK_ID": task.array_index}
        values |= {f"ARRAY_TASK_{name}": value for name, value in task.program.slurm["array"].items()}
    return {f"SLURM_{name}": str(value) for name, value in values.items()} | {"SLURMD_NODENAME": _NODE_NAME}


def log_file(reservation: Reservation) -> str:
    """Return the name of a batch script's log file, with the placeholders of sbatch's `--output` filled in."""
    task = reservation.task
    if task.program.slurm is None:
        return ""
    default_pattern = "slurm-%A_%a.out" if task.parent_id else "slurm-%j.out"
    pattern = task.program.slurm.get("output", default_pattern)
    values_by_letter = {
        "%": "%",
        "j": task.pk,
        "J": task.pk,
        "A": task.origin.pk,
        "a": str(task.array_index or 0),
        "x": task.name,
        "u": task.user.username,
        "N": reservation.host.name,
        "n": "0",
        "t": "0",
        "s": "batch",
    }

    def fill_in(placeholder: re.Match[str]) -> str:
        value = values_by_letter.get(placeholder["letter"], placeholder.group())
        value = value.replace("/", "_")
        width = int(placeholder["width"] or 0)
        return value.zfill(width) if value.isdecimal() else value

    return _PLACEHOLDER.sub(fill_in, pattern)
