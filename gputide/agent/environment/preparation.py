"""Preparing a task before its reservation starts: its image, its models, its dependencies and its set-up command.

Installing wheels by name runs nobody's code and contacts only the owner's index, so any task may have that done. The
same goes for a public model's weights, which the hub's own tool fetches by name. Everything else (building from source,
other addresses, a set-up command) is the borrower's own code, and gets no more network than the task itself.
"""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment import torch_builds, uv_scripts
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.isolation import Isolation, Provisions
from gputide.agent.environment.packages import PackageInstallation
from gputide.agent.environment.preparation_steps import StepRunner
from gputide.agent.environment.uv_scripts import UvScripts
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Assignment, GpuReport

_OWNERS_HUB_VARIABLES = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_FIXED_HUB_VARIABLES = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}


@dataclass(frozen=True)
class Preparer:
    """Prepares tasks, with the owner's settings."""

    isolation: Isolation
    caches: Caches
    uv: Path | None
    """None if this host installs no packages."""
    package_index: str | None
    torch_build: str

    def prepare(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        *,
        host_gpus: Sequence[GpuReport],
        datasets: Mapping[str, Path],
        abort_check: Callable[[], None],
    ) -> Provisions:
        """Run every step that the task needs. `abort_check` is called meanwhile, and may raise to abandon them."""
        steps = StepRunner(self.isolation, folder, assignment, abort_check)
        scripts = UvScripts(self.isolation, folder, self.uv, self.package_index)
        self.isolation.fetch_image(assignment, abort_check)

        models = self.caches.use_user_entry(folder, assignment.user_id, "models")
        self.isolation.create_folder_for_task(models)
        abort_check()  # The check on disk space records the models' size here, before anything adds to it.
        # Models come first, while nothing of the borrower's has run in the box.
        for model_name in assignment.hub_models:
            _fetch_model(steps, scripts, model_name, models)

        packages = None
        preamble = ""
        if assignment.install:
            builds = torch_builds.choose(host_gpus, self.torch_build, has_own_index=bool(self.package_index))
            packages, notes = PackageInstallation(steps, scripts, self.caches, builds).provide()
            preamble += "".join(f"[gputide: {note}]\n" for note in notes)
        if assignment.setup:
            packages = _create_private_environment(steps, scripts, packages)
            for_setup = Provisions(packages, may_write_packages=True, models=models, datasets=datasets)
            preamble += _run_setup_command(steps, scripts, for_setup)
        if preamble and not assignment.network:
            preamble += "[gputide: the task has no network, so well-known tools are told to work offline]\n"
        return Provisions(packages, models=models, preamble=preamble, datasets=datasets)


def _fetch_model(steps: StepRunner, scripts: UvScripts, model_name: str, models: Path) -> None:
    scripts.write_files()
    env = scripts.variables_for_trusted_step()
    env |= {name: os.environ[name] for name in _OWNERS_HUB_VARIABLES if name in os.environ}
    env |= _FIXED_HUB_VARIABLES
    command = scripts.command(uv_scripts.FETCH_MODEL, model_name)
    steps.run(f"Fetching the model {model_name}", command, Provisions(models=models, is_trusted=True), env)


def _create_private_environment(steps: StepRunner, scripts: UvScripts, installed: Path | None) -> Path | None:
    """Give the set-up command an environment in the box, so that what it installs does not reach the cache.

    It begins as a copy of the `installed` one, if there is one. A container, or a host without uv, gets None.
    """
    if steps.assignment.image or scripts.uv is None:
        return None
    scripts.write_files()
    private = steps.folder.box / "packages"
    if installed is None:
        command = scripts.command(uv_scripts.CREATE_ENVIRONMENT, "--system-site-packages")
        provisions = Provisions(private, may_write_packages=True)
        steps.run("Making its environment", command, provisions, uv_scripts.BASE_VARIABLES)
    elif installed != private:
        subprocess.run(["cp", "-a", f"{installed}/.", private], check=True)
    return private


def _run_setup_command(steps: StepRunner, scripts: UvScripts, provisions: Provisions) -> str:
    """Run the borrower's set-up command, and return the text about it for the task's log."""
    assignment = steps.assignment
    env = scripts.variables_for_borrower() if provisions.packages else {}
    env |= assignment.env
    output = steps.run("Its set-up command", ["sh", "-c", assignment.setup], provisions, env).rstrip()
    done_note = "[gputide: set-up is done]\n"
    return f"{output}\n{done_note}" if output else done_note
