"""Putting the stand-ins into a task's box."""

import json
import shlex
from importlib import resources
from pathlib import Path

from gputide.agent.environment.isolation import Isolation
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.projects import commands
from gputide.core.protocol import Assignment
from gputide.core.slurm_options import BY_LETTER, TAKES_VALUE

# srun has these besides sbatch's options.
_SRUN_OPTIONS_WITH_VALUE = ["cpu-bind", "cpu_bind", "epilog", "jobid", "mpi", "prolog", "task-epilog", "task-prolog"]
_SRUN_OPTIONS_BY_LETTER = {"K": "kill-on-bad-exit", "l": "label", "u": "unbuffered"}
# People install conda into one of these in their home, and their scripts read a file from there to find it.
_USUAL_CONDA_FOLDERS = ("miniconda3", "miniconda", "anaconda3", "anaconda", "miniforge3", "mambaforge", "conda")
_CONDA_START_FILES = ("etc/profile.d/conda.sh", "etc/profile.d/mamba.sh", "bin/activate")


def write_stand_ins(
    isolation: Isolation, folder: AttemptFolder, assignment: Assignment, *, has_environment: bool
) -> None:
    """Call this after the last step of the preparation, since the steps need the real tools."""
    bin_folder = folder.box / "bin"
    scripts: dict[str, str] = {}
    if (bin_folder / "uv").exists():
        (bin_folder / "uv").rename(bin_folder / "uv-itself")
    if has_environment:
        scripts["poetry"] = _read("poetry.sh")
    if has_environment or assignment.is_batch_script or commands.is_uv_run(assignment.command):
        scripts["uv"] = _uv_script(assignment)
    if has_environment or assignment.is_batch_script:
        scripts |= dict.fromkeys(["conda", "mamba", "micromamba"], _read("conda.sh"))
        scripts["activate"] = 'conda activate "$@"\n'
    if assignment.is_batch_script:
        srun_path = f"{isolation.path_for_task(folder, 'bin')}/srun.py"
        scripts["srun"] = f'#!/bin/sh\nexec {shlex.join([str(isolation.python), "-I", "-S", srun_path])} "$@"\n'
        scripts |= {"srun.py": _read("srun.py"), "srun.json": json.dumps(_srun_options())}
        scripts |= {"scontrol": _read("scontrol.sh"), "module": _read("module.sh"), "ml": _read("module.sh")}
    for name, text in scripts.items():
        (bin_folder / name).unlink(missing_ok=True)  # It may be a hard link to the owner's own program.
        (bin_folder / name).write_text(text)
        (bin_folder / name).chmod(0o755)


def write_start_files(home: Path) -> None:
    """Create the files that batch scripts read before `conda activate`. Call this before any borrower's code runs."""
    home.mkdir(parents=True)
    (home / ".bashrc").touch()
    for conda_folder in _USUAL_CONDA_FOLDERS:
        for name in _CONDA_START_FILES:
            path = home / conda_folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def _uv_script(assignment: Assignment) -> str:
    script = _read("uv.sh").replace("--WITH-A-VALUE", " | ".join(commands.UV_RUN_OPTIONS_WITH_VALUE))
    if commands.is_uv_run(assignment.command):
        script = script.replace("were_options_read=no", "were_options_read=yes")
    if assignment.network:
        script = script.replace("has_network=no", "has_network=yes")
    return script


def _srun_options() -> dict[str, object]:
    takes_value = TAKES_VALUE | dict.fromkeys(_SRUN_OPTIONS_WITH_VALUE, True) | {"wait": True}
    return {"takes_value": takes_value, "by_letter": BY_LETTER | _SRUN_OPTIONS_BY_LETTER}
