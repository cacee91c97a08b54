"""Setting the agent up as a system service, and taking it off again.

The agent runs as root, which is what lets it enforce tasks' limits. Tasks run as a user that owns nothing else.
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
from gputide.agent.state import file_locks, folders, installed_versions, owner_policy, pause_room, state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.connection_variables import CONNECTION_VARIABLES
from gputide.core.errors import GputideError

_STATE_FOLDERS = (caches.FOLDER_NAME, spare_supervisor.FOLDER_NAME, cuda_results.FOLDER_NAME)
_STATE_FILES = (
    state_files.IDENTITY_FILE_NAME,
    owner_policy.RECLAIM_FILE_NAME,
    state_files.AGENT_LOCK_FILE_NAME,
    *pause_room.FILE_NAMES,
)


def require_root() -> None:
    if os.geteuid() != 0:
        raise GputideError("This changes the system, so run it with sudo.")


def describe_installation(options: Options) -> list[str]:
    """Return what an installation will change, for the owner to confirm."""
    steps = []
    if not options.unconfined:
        steps.append(f"add the system user {sandbox_setup.TASK_USER}, and a copy of bubblewrap for tasks")
        if sandbox_setup.system_restricts_namespaces():
            steps.append(f"add {sandbox_setup.PROFILE_PATH}, which lets that copy make user namespaces")
    steps.append(f"keep its state in {options.state_dir}")
    steps.append(
        f"write {unit_file.PATH} and {unit_file.VARIABLES_PATH}, and start the agent as root, now and at each boot"
    )
    return steps


@contextmanager
def prepared_sandbox(options: Options) -> Iterator[None]:
    """Set the sandbox up. If the block fails, put it back as it was, for an agent that may be running."""
    is_first_installation = not unit_file.PATH.exists() and not sandbox_setup.user_exists(sandbox_setup.TASK_USER)
    earlier_profile = sandbox_setup.read_installed_profile()
    earlier_task_user = unit_file.read_option("--task-user")
    try:
        sandbox_setup.add_task_user()
        if not options.unconfined:
            sandbox_setup.copy_bwrap(options.task_user)
            sandbox_setup.load_profile_if_needed(sandbox_setup.PROFILE_TEXT)
        yield
    except BaseException:
        if is_first_installation:
            sandbox_setup.remove()
        elif not options.unconfined:
            sandbox_setup.copy_bwrap(earlier_task_user or options.task_user)
            sandbox_setup.load_profile_if_needed(earlier_profile or sandbox_setup.PROFILE_TEXT)
        raise


def install_and_start(options: Options, arguments: Sequence[str]) -> bool:
    """Write the unit and start it. Return False where there is no systemd to start it."""
    program = [sys.executable, "-m", "gputide"]
    if installed_versions.was_installed_by_script():
        installed_versions.make_current()
        program = [str(installed_versions.COMMAND)]
    variables = {name: os.environ[name] for name in CONNECTION_VARIABLES if name in os.environ}
    if options.package_index:
        variables["GPUTIDE_PACKAGE_INDEX"] = options.package_index
    before_start = [] if options.unconfined else sandbox_setup.copy_bwrap_command(options.task_user)
    has_changed = unit_file.write([*program, "agent", "run", *arguments], before_start, variables)
    if scopes.has_systemd():
        unit_file.restart(has_changed=has_changed)
    if installed_versions.was_installed_by_script():
        installed_versions.remove_unused()
    return scopes.has_systemd()


def uninstall(state_dir: Path) -> None:
    """End all tasks, and remove everything that the installation and the agent have created."""
    unit_file.stop()
    if state_dir.is_dir():
        _clear_state_dir(state_dir)
    unit_file.remove()
    sandbox_setup.remove()
    for created_folder in ("/run/gputide", "/sys/fs/cgroup/gputide"):
        with suppress(OSError):
            Path(created_folder).rmdir()
    installed_versions.remove_all()


def _clear_state_dir(state_dir: Path) -> None:
    """Delete only the agent's own files, since the owner may keep other things in the folder."""
    if file_locks.try_lock(state_dir / state_files.AGENT_LOCK_FILE_NAME) is None:
        raise GputideError(f"An agent is still running with {state_dir}. Stop it first.")
    for attempt in AttemptFolder.all_in(state_dir):
        attempt.end()
        attempt.remove()
    for name in (*_STATE_FOLDERS, *_STATE_FILES):
        folders.remove_tree(state_dir / name)
    for folder in (state_dir / "attempts", state_dir):
        with suppress(OSError):
            folder.rmdir()
