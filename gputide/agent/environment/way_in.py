"""What a task is given so that its user can get in: a launcher, the SSH server's program, and a door to the agent.

The launcher is a shell that waits beside the task's command, and starts the server when the agent first knocks. So the
server is the task's own process, and nothing enters the task from outside. Both run on the agent's own Python and the
host's libraries, which are mounted for them, so they need nothing from the project's environment or from an image.
"""

import os
import shlex
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

import gputide
from gputide.agent.state.state_files import AttemptFolder

FOLDER_IN_TASK = "/opt/gputide/way-in"
_BELL_NAME = "bell"
"""A named pipe. Each line that the agent writes to it asks for one connection."""
SOCKET_NAME = "socket"
ACTIVITY_FILE_NAME = "active"
"""This is in the task's `run` folder."""

_LIBRARY_FOLDER_NAMES = sorted({"lib", sys.platlibdir})
_START_SERVER = (
    f"import sys; sys.path += ['{FOLDER_IN_TASK}/source', '{FOLDER_IN_TASK}/packages']; "
    "from gputide.agent.inside import ssh_server; ssh_server.main()"
)


def door_of(folder: AttemptFolder) -> Path:
    """The task sees this folder read-only, so it cannot put a link where the agent opens a file."""
    return folder.box / "door"


def provide(folder: AttemptFolder) -> dict[str, Path]:
    """Create the door, and return all that is to be mounted, by its path below the way in's folder."""
    door = door_of(folder)
    door.mkdir()
    door.chmod(0o755)
    os.mkfifo(door / _BELL_NAME)
    (door / _BELL_NAME).chmod(0o666)
    return {"door": door, **_programs()}


def ring(folder: AttemptFolder) -> bool:
    """Ask for a connection. Return False if nothing in the task listens, as in its first moments."""
    try:
        descriptor = os.open(door_of(folder) / _BELL_NAME, os.O_WRONLY | os.O_NONBLOCK)
        with os.fdopen(descriptor, "wb", buffering=0) as bell:
            bell.write(b"\n")
    except OSError:
        return False
    return True


def launcher(*, has_whole_network: bool) -> list[str]:
    """Return the words to put before the task's command."""
    server = [
        *_with_hosts_libraries(f"{FOLDER_IN_TASK}/python/bin/python"),
        *("-I", "-S", "-c", _START_SERVER),
        f"{FOLDER_IN_TASK}/door/{SOCKET_NAME}",
        f"/run/gputide/{ACTIVITY_FILE_NAME}",
        "whole" if has_whole_network else "limited",
    ]
    # The outer brackets make the loop no child of the command, which might wait for all of its children.
    loop = f"while read -r _; do {shlex.join(server)}; done <>{FOLDER_IN_TASK}/door/{_BELL_NAME} >/dev/null"
    return [*_with_hosts_libraries(f"{FOLDER_IN_TASK}/sh"), "-c", f'({loop} &); exec "$@"', "gputide"]


def _with_hosts_libraries(program: str) -> list[str]:
    folders = [*(f"{FOLDER_IN_TASK}/python/{name}" for name in _LIBRARY_FOLDER_NAMES), f"{FOLDER_IN_TASK}/libraries"]
    return [f"{FOLDER_IN_TASK}/loader", "--library-path", ":".join(reversed(folders)), program]


@cache
def _programs() -> dict[str, Path]:
    mapped_files = [Path(area.path) for area in psutil.Process().memory_maps()]
    loader = next(path for path in mapped_files if path.name.startswith("ld-"))
    c_library = next(path for path in mapped_files if path.name.startswith(("libc.so", "libc-", "ld-musl")))
    ssh_library = find_spec("asyncssh")
    assert ssh_library is not None
    assert ssh_library.origin is not None
    return {
        "loader": loader,
        "libraries": c_library.parent,
        "sh": Path("/bin/sh").resolve(),
        "python/bin/python": Path(sys.executable).resolve(),
        **{f"python/{name}": Path(sys.base_prefix, name).resolve() for name in _LIBRARY_FOLDER_NAMES},
        "packages": Path(ssh_library.origin).resolve().parents[1],
        "source/gputide": Path(gputide.__file__).resolve().parent,
    }
