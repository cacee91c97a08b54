"""Setting the agent up as a system service, and taking it off again.

The agent runs as root, which is what lets it hold tasks to their limits. Tasks run as a user that has nothing else.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gputide.agent.environment import caches, sandbox_setup, scopes, spare_supervisor
from gputide.agent.gpus import cuda_results
from gputide.agent.setup import unit_file
from gputide.agent.setup.startup import Options
from gputide.agent.state import installed_versions, state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.connection_variables import CONNECTION_VARIABLES
from gputide.core.errors import GputideError

_STATE_FOLDERS = (caches.FOLDER_NAME, spare_supervisor.FOLDER_NAME, cuda_results.FOLDER_NAME)
_STATE_FILES = ("identity.json", "reclaim.json", "agent.lock")


def require_root() -> None:
    if os.geteuid() != 0:
        raise GputideError("This changes the system, so run it with sudo.")


def plan(options: Options) -> list[str]:
    steps = []
    if not options.unconfined:
        steps.append(f"add the system user {sandbox_setup.TASK_USER}, and a copy of bubblewrap for tasks")
        if sandbox_setup.restricts_namespaces():
            steps.append(f"add {sandbox_setup.PROFILE}, which lets that copy make user namespaces")
    steps.append(f"keep its state in {options.state_dir}")
    steps.append(
        f"write {unit_file.PATH} and {unit_file.VARIABLES_PATH}, and start the agent as root, now and at each boot"
    )
    return steps


@contextmanager
def prepared_sandbox(options: Options) -> Iterator[None]:
    """If the installation fails after this, the sandbox is put back as it was, for the agent that may be running."""
    is_first = not unit_file.PATH.exists() and not sandbox_setup.has_user(sandbox_setup.TASK_USER)
    earlier_profile = sandbox_setup.installed_profile()
    earlier_task_user = unit_file.option("--task-user")
    try:
        sandbox_setup.add_task_user()
        if not options.unconfined:
            sandbox_setup.copy_bwrap(options.task_user)
            sandbox_setup.load_profile(sandbox_setup.PROFILE_TEXT)
        yield
    except BaseException:
        if is_first:
            sandbox_setup.remove()
        elif not options.unconfined:
            sandbox_setup.copy_bwrap(earlier_task_user or options.task_user)
            sandbox_setup.load_profile(earlier_profile or sandbox_setup.PROFILE_TEXT)
        raise


def start(options: Options, arguments: Sequence[str]) -> bool:
    """Return False where there is no systemd to start the unit."""
    program = [sys.executable, "-m", "gputide"]
    if installed_versions.is_ours():
        installed_versions.make_current()
        program = [str(installed_versions.COMMAND)]
    variables = {name: os.environ[name] for name in CONNECTION_VARIABLES if name in os.environ}
    if options.package_index:
        variables["GPUTIDE_PACKAGE_INDEX"] = options.package_index
    before_start = [] if options.unconfined else sandbox_setup.copy_command(options.task_user)
    has_changed = unit_file.write([*program, "agent", "run", *arguments], before_start, variables)
    if scopes.has_systemd():
        unit_file.restart(has_changed=has_changed)
    if installed_versions.is_ours():
        installed_versions.remove_unused()
    return scopes.has_systemd()


def uninstall(state_dir: Path) -> None:
    unit_file.stop()
    if state_dir.is_dir():
        _clear(state_dir)
    unit_file.remove()
    sandbox_setup.remove()
    for made in ("/run/gputide", "/sys/fs/cgroup/gputide"):
        with suppress(OSError):
            Path(made).rmdir()
    installed_versions.remove_all()


def _clear(state_dir: Path) -> None:
    """Only what is the agent's, since its owner may keep other things there."""
    if state_files.take_lock(state_dir / "agent.lock") is None:
        raise GputideError(f"An agent is still running with {state_dir}. Stop it first.")
    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
    for name in (*_STATE_FOLDERS, *_STATE_FILES):
        state_files.remove_tree(state_dir / name)
    for folder in (state_dir / "attempts", state_dir):
        with suppress(OSError):
            folder.rmdir()
