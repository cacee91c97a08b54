"""Under systemd, each supervisor and its task get a transient scope of their own.

The cgroup tree is systemd's, which may undo what others make in it. Inside a delegated scope it leaves everything
alone, and the agent's unit can restart while tasks run. A scope holds two groups: the supervisor's, which has no limit,
and the task's.
"""

import os
import secrets
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.state import cgroups
from gputide.agent.state.cgroups import Cgroups

SLICE = "gputide.slice"
_ROOT = Path("/sys/fs/cgroup")
_NAME_PREFIX = "gputide-task-"
_START_SECONDS = 10


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def find() -> Cgroups:
    """Scopes where the agent can make them, and otherwise plain cgroups."""
    controllers_file = _ROOT / "cgroup.controllers"
    if os.geteuid() != 0 or not has_systemd() or not controllers_file.exists():
        return Cgroups.find()
    available = controllers_file.read_text().split()
    return Scopes({controller: _ROOT / SLICE for controller in cgroups.LIMITS if controller in available})


@dataclass(frozen=True)
class Scopes(Cgroups):
    def wrapper(self) -> list[str]:
        return [
            "systemd-run",
            "--scope",
            "--quiet",
            "--collect",
            f"--unit={_NAME_PREFIX}{secrets.token_hex(6)}",
            f"--slice={SLICE}",
            "--description=gputide task",
            "--property=Delegate=yes",
            "--property=TasksMax=infinity",
            # At shutdown systemd signals every process. Only the supervisor heeds this signal, and it then stops the
            # task in order, with its grace and with a note of the files that were being written.
            "--property=KillSignal=SIGWINCH",
            "--",
        ]

    def create(self, name: str, cpus: int, memory_mib: int, supervisor: subprocess.Popen) -> list[str]:
        if not self.parents:
            return []
        scope = _await_scope(supervisor)
        _move_processes(scope, scope / "supervisor")
        (scope / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in self.parents))
        inside_the_scope = Cgroups(dict.fromkeys(self.parents, scope))
        return inside_the_scope.create(name, cpus, memory_mib, supervisor)


def _await_scope(supervisor: subprocess.Popen) -> Path:
    give_up = time.monotonic() + _START_SECONDS
    while supervisor.poll() is None and time.monotonic() < give_up:
        membership = Path(f"/proc/{supervisor.pid}/cgroup").read_text()
        group = _ROOT / membership.strip().rpartition("0::/")[2]
        if group.name.startswith(_NAME_PREFIX):
            return group
        time.sleep(0.005)
    raise OSError("systemd gave it no scope")


def _move_processes(source: Path, target: Path) -> None:
    """In cgroups v2, a group whose children have limits may have no process of its own."""
    target.mkdir()
    while pids := (source / "cgroup.procs").read_text().split():
        for pid in pids:
            with suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)
