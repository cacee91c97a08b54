"""The Python environments in which the install script puts the agent.

Each installation gets a new environment, and a link says which one is current. So an upgrade changes no file that a
running supervisor uses, and a failed upgrade leaves the old agent as it was.
"""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from gputide.agent.state import folders

ROOT = Path("/opt/gputide-agent")
COMMAND = ROOT / "bin/gputide"
_VERSIONS_FOLDER = ROOT / "versions"
_COMMAND_ON_THE_PATH = Path("/usr/local/bin/gputide")


def was_installed_by_script() -> bool:
    """Return whether this program was put here by the install script, and not by hand."""
    return Path(sys.prefix).parent == _VERSIONS_FOLDER


def make_current() -> None:
    """Point the installed command at the environment that this program runs in."""
    COMMAND.parent.mkdir(exist_ok=True)
    draft = COMMAND.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path(sys.prefix, "bin/gputide"))
    draft.replace(COMMAND)
    with suppress(OSError):  # If the owner has a command of that name there, it is left alone.
        _COMMAND_ON_THE_PATH.symlink_to(COMMAND)


def remove_unused() -> None:
    """Delete the other environments. One that a supervisor still runs from stays until a later installation."""
    programs = _running_programs()
    for environment in _VERSIONS_FOLDER.iterdir():
        is_running = any(program.is_relative_to(environment) for program in programs)
        if environment != Path(sys.prefix) and not is_running:
            folders.remove_tree(environment)


def remove_all() -> None:
    if _COMMAND_ON_THE_PATH.is_symlink() and _COMMAND_ON_THE_PATH.readlink() == COMMAND:
        _COMMAND_ON_THE_PATH.unlink()
    folders.remove_tree(ROOT)


def _running_programs() -> list[Path]:
    command_lines = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    return [Path(command_line[0]) for command_line in command_lines if command_line]
