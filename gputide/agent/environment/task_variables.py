"""The environment variables that a task gets. None of them comes from the agent's own environment."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from gputide.agent.environment.add_ons.writing import FOLDER_IN_BIN
from gputide.agent.environment.provisions import OWN_PACKAGES_FOLDER, Provisions
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Assignment, GpuReport

TOKEN_VARIABLE = "GPUTIDE_RESERVATION"
SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# With no network and without these, the libraries would retry for minutes before they used what they have.
_OFFLINE_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "WANDB_MODE": "offline",
}


def build(
    assignment: Assignment,
    folder: AttemptFolder,
    gpus: Sequence[GpuReport],
    provisions: Provisions,
    *,
    task_paths: Mapping[str, str],
    user_name: str,
    confined: bool,
) -> dict[str, str]:
    """Return a task's variables. `task_paths` says where the task finds each of its folders."""
    defaults = _default_variables(assignment, task_paths, user_name)
    if provisions.packages:
        defaults |= _variables_of_environment(provisions, task_paths, defaults["PATH"])
    fixed = _fixed_variables(assignment, folder, gpus, task_paths, confined=confined)
    return defaults | assignment.env | fixed


def _default_variables(assignment: Assignment, task_paths: Mapping[str, str], user_name: str) -> dict[str, str]:
    """Return the variables that the borrower may override."""
    variables = {
        "HOME": task_paths["home"],
        "TMPDIR": task_paths["tmp"],
        "USER": user_name,
        "LOGNAME": user_name,
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": str(assignment.cpus),
    }
    if "bin" in task_paths:  # A container has no such folder, and its image has its own PATH.
        variables["PATH"] = f"{task_paths['bin']}:{SYSTEM_PATH}"
        variables["PYTHONPATH"] = f"{task_paths['bin']}/{FOLDER_IN_BIN}"
    if models := task_paths.get("models"):
        variables["HF_HOME"] = f"{models}/huggingface"
        variables["TORCH_HOME"] = f"{models}/torch"
    dataset_paths = [path for name, path in task_paths.items() if name.startswith("data/")]
    if dataset_paths:
        variables["GPUTIDE_DATA"] = str(Path(dataset_paths[0]).parent)
    if assignment.is_batch_script:
        variables["SLURM_SUBMIT_DIR"] = task_paths["work"]
    if not assignment.network:
        variables |= _OFFLINE_VARIABLES
    return variables


def _variables_of_environment(provisions: Provisions, task_paths: Mapping[str, str], path: str) -> dict[str, str]:
    packages = task_paths["packages"]
    variables = {
        "GPUTIDE_ENVIRONMENT": packages,
        "GPUTIDE_FOLDER": task_paths["work"],
        "PATH": f"{packages}/bin:{path}",
    }
    if provisions.has_conda:
        variables |= {"CONDA_PREFIX": packages, "CONDA_DEFAULT_ENV": Path(packages).name}
    else:
        variables["VIRTUAL_ENV"] = packages
    if provisions.has_own_packages:
        own_packages = f"{task_paths['run']}/{OWN_PACKAGES_FOLDER}"
        variables["GPUTIDE_OWN_PACKAGES"] = own_packages
        variables["PATH"] = f"{own_packages}/bin:{variables['PATH']}"
    return variables | dict(provisions.variables)


def _fixed_variables(
    assignment: Assignment,
    folder: AttemptFolder,
    gpus: Sequence[GpuReport],
    task_paths: Mapping[str, str],
    *,
    confined: bool,
) -> dict[str, str]:
    """Return the variables that the borrower cannot override."""
    real_uuids = [gpu.uuid for gpu in gpus if not gpu.simulated]
    variables = {
        "GPUTIDE_TASK_ID": assignment.task_id,
        "GPUTIDE_ATTEMPT": str(assignment.attempt),
        "GPUTIDE_END_TIME": str(int(_end_time_on_host_clock(folder))),
        "GPUTIDE_PROGRESS_FILE": f"{task_paths['run']}/progress",
        "GPUTIDE_GPU_UUIDS": ",".join(gpu.uuid for gpu in gpus),
        TOKEN_VARIABLE: assignment.token,
        # NVIDIA's container runtime would give a task every GPU if the task or its image set this to "all".
        "NVIDIA_VISIBLE_DEVICES": ",".join(real_uuids) or "void",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": _cuda_device_numbers(gpus, confined=confined),
    }
    if assignment.gpu_share_mib:
        variables["GPUTIDE_GPU_SHARE_MIB"] = str(assignment.gpu_share_mib)
    return variables


def _end_time_on_host_clock(folder: AttemptFolder) -> float:
    stored = folder.read_grant()
    assert stored is not None
    seconds_to_stop = stored.grant.stop_by - stored.server_time()
    return time.time() + min(stored.grant.run_seconds, seconds_to_stop)


def _cuda_device_numbers(gpus: Sequence[GpuReport], *, confined: bool) -> str:
    """List the GPUs by the numbers that they have for the task.

    CUDA numbers only the GPUs whose device nodes it can open. Simulated GPUs have none, and keep the host's numbers.
    """
    numbers = []
    for position, gpu in enumerate(gpus):
        is_renumbered = confined and not gpu.simulated
        numbers.append(position if is_renumbered else gpu.index)
    return ",".join(map(str, numbers))
