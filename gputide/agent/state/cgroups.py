"""Holding a task to its memory, CPUs and number of processes, with cgroups v1 or v2."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_PROCESSES = 4096
LIMITS = {"memory": "memory", "cpu": "cpus", "pids": "processes"}
_PERIOD_MICROSECONDS = 100_000


@dataclass(frozen=True)
class Cgroups:
    """For each controller that works here, the group under which tasks get their own."""

    parents: Mapping[str, Path]

    @classmethod
    def find(cls, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> "Cgroups":
        """A controller counts only if a group can really be made for it, which in practice takes root."""
        found = {}
        for controller in LIMITS:
            with suppress(OSError):
                is_v2 = (root / "cgroup.controllers").exists()
                parent = _v2_parent(root, controller) if is_v2 else _v1_parent(root, membership, controller)
                trial = parent / f"gputide-trial-{os.getpid()}"
                trial.mkdir()
                trial.rmdir()
                found[controller] = parent
        return cls(found)

    @property
    def enforced(self) -> list[str]:
        return [LIMITS[controller] for controller in self.parents]

    def wrapper(self) -> list[str]:
        """The words to put before a supervisor's command."""
        return []

    def create(self, name: str, cpus: int, memory_mib: int, supervisor: subprocess.Popen) -> list[str]:
        """Make the groups for the task that this supervisor is about to start."""
        groups = {controller: parent / f"gputide-{name}" for controller, parent in self.parents.items()}
        quota, memory = cpus * _PERIOD_MICROSECONDS, memory_mib * 2**20
        # A group has only its own version's files. Swap is shut off, or a task over its limit would crawl instead.
        settings: dict[str, dict[str, object]] = {
            "memory": {
                "memory.max": memory,
                "memory.swap.max": 0,
                "memory.limit_in_bytes": memory,
                "memory.memsw.limit_in_bytes": memory,
            },
            "cpu": {
                "cpu.max": f"{quota} {_PERIOD_MICROSECONDS}",
                "cpu.cfs_period_us": _PERIOD_MICROSECONDS,
                "cpu.cfs_quota_us": quota,
            },
            "pids": {"pids.max": MAX_PROCESSES},
        }
        for controller, group in groups.items():
            group.mkdir(exist_ok=True)
            _set(group, settings[controller])
        return sorted({str(group) for group in groups.values()})


def join(groups: Iterable[str]) -> None:
    for group in groups:
        Path(group, "cgroup.procs").write_text("0")


def unthrottle(groups: Iterable[str]) -> None:
    """Dying takes CPU time too, and thousands of killed processes must not queue for one CPU's worth."""
    for group in groups:
        with suppress(OSError):
            _set(Path(group), {"cpu.max": "max", "cpu.cfs_quota_us": -1})


def peak_memory_mib(groups: Sequence[str]) -> int | None:
    """Cached files count too, as far as the limit leaves room for them."""
    text = _read(groups, "memory.peak", "memory.max_usage_in_bytes")
    return int(text) // 2**20 if text else None


def ran_out_of_memory(groups: Sequence[str]) -> bool:
    return bool(re.search(r"^oom_kill [1-9]", _read(groups, "memory.events", "memory.oom_control"), re.MULTILINE))


def remove(groups: Iterable[str]) -> None:
    for group in groups:
        with suppress(OSError):
            Path(group).rmdir()


def _v1_parent(root: Path, membership: Path, controller: str) -> Path:
    """The agent's own group, so that whatever limits the agent also limits its tasks."""
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return root / controller / path.lstrip("/")
    raise FileNotFoundError(controller)


def _v2_parent(root: Path, controller: str) -> Path:
    """A group of gputide's own. The agent's cannot be used, since in v2 a group has either processes or children."""
    if controller not in (root / "cgroup.subtree_control").read_text().split():
        (root / "cgroup.subtree_control").write_text(f"+{controller}")
    parent = root / "gputide"
    parent.mkdir(exist_ok=True)
    (parent / "cgroup.subtree_control").write_text(f"+{controller}")
    return parent


def _set(group: Path, settings: Mapping[str, object]) -> None:
    for name, value in settings.items():
        if (group / name).exists():
            (group / name).write_text(str(value))


def _read(groups: Sequence[str], *names: str) -> str:
    for path in (Path(group, name) for group in groups for name in names):
        with suppress(OSError):
            return path.read_text()
    return ""
