"""The Python environments in which the install script puts the agent.

Each installation gets a new one, and a link says which is current. So an upgrade changes no file that a running
supervisor uses, and one that fails leaves the old agent as it was.
"""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from gputide.agent.state import state_files

ROOT = Path("/opt/gputide-agent")
COMMAND = ROOT / "bin/gputide"
_ALL = ROOT / "versions"
_COMMAND_ON_THE_PATH = Path("/usr/local/bin/gputide")


def is_ours() -> bool:
    """Whether this program was put here by the install script, and not by hand."""
    return Path(sys.prefix).parent == _ALL


def make_current() -> None:
    COMMAND.parent.mkdir(exist_ok=True)
    draft = COMMAND.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path(sys.prefix, "bin/gputide"))
    draft.replace(COMMAND)
    with suppress(OSError):  # a command of the owner's own is left there
        _COMMAND_ON_THE_PATH.symlink_to(COMMAND)


def remove_unused() -> None:
    """One that a running task's supervisor came from stays until a later installation."""
    programs = [Path(process.info["cmdline"][0]) for process in _processes()]
    for environment in _ALL.iterdir():
        is_running = any(program.is_relative_to(environment) for program in programs)
        if environment != Path(sys.prefix) and not is_running:
            state_files.remove_tree(environment)


def remove_all() -> None:
    if _COMMAND_ON_THE_PATH.is_symlink() and _COMMAND_ON_THE_PATH.readlink() == COMMAND:
        _COMMAND_ON_THE_PATH.unlink()
    state_files.remove_tree(ROOT)


def _processes() -> list[psutil.Process]:
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"]]
