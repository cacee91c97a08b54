"""Giving each supervisor and its task a transient systemd scope of their own.

The cgroup tree belongs to systemd, which may undo what others create in it. Inside a delegated scope it leaves
everything alone, and the agent's unit can restart while tasks run. A scope contains two groups: the supervisor's, which
has no limit, and the task's.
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
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_SCOPE_NAME_PREFIX = "gputide-task-"
_START_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.005


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def find() -> Cgroups:
    """Return scopes where the agent can create them, and otherwise plain cgroups."""
    controllers_file = _CGROUP_ROOT / "cgroup.controllers"
    if os.geteuid() != 0 or not has_systemd() or not controllers_file.exists():
        return Cgroups.find()
    available = controllers_file.read_text().split()
    controllers = [controller for controller in cgroups.LIMIT_NAME_BY_CONTROLLER if controller in available]
    return Scopes(parents=dict.fromkeys(controllers, _CGROUP_ROOT / SLICE))


@dataclass(frozen=True)
class Scopes(Cgroups):
    """Creates a task's cgroups inside the scope that its supervisor was started in."""

    def command_prefix(self) -> list[str]:
        return [
            "systemd-run",
            "--scope",
            "--quiet",
            "--collect",
            f"--unit={_SCOPE_NAME_PREFIX}{secrets.token_hex(6)}",
            f"--slice={SLICE}",
            "--description=gputide task",
            "--property=Delegate=yes",
            "--property=TasksMax=infinity",
            # At shutdown systemd signals every process. Only the supervisor reacts to this signal. It then stops the
            # task in the usual way, with its grace and with a record of the files that were being written.
            "--property=KillSignal=SIGWINCH",
            "--",
        ]

    def create(self, name: str, cpus: int, memory_mib: int, supervisor: subprocess.Popen) -> list[str]:
        if not self.parents:
            return []
        scope = _wait_for_scope(supervisor)
        # In cgroups v2, a group whose children have limits may have no process of its own.
        _move_processes_to_new_group(scope, scope / "supervisor")
        (scope / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in self.parents))
        inside_the_scope = Cgroups(dict.fromkeys(self.parents, scope))
        return inside_the_scope.create(name, cpus, memory_mib, supervisor)


def _wait_for_scope(supervisor: subprocess.Popen) -> Path:
    """Return the cgroup of the supervisor's scope, once systemd has moved the supervisor into it."""
    give_up_at = time.monotonic() + _START_TIMEOUT_SECONDS
    while supervisor.poll() is None and time.monotonic() < give_up_at:
        membership = Path(f"/proc/{supervisor.pid}/cgroup").read_text()
        group = _CGROUP_ROOT / membership.strip().rpartition("0::/")[2]
        if group.name.startswith(_SCOPE_NAME_PREFIX):
            return group
        time.sleep(_POLL_SECONDS)
    raise OSError("systemd gave it no scope")


def _move_processes_to_new_group(source: Path, target: Path) -> None:
    target.mkdir()
    while pids := (source / "cgroup.procs").read_text().split():
        for pid in pids:
            with suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)
