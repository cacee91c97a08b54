"""Limiting a task's memory, CPUs and number of processes, with cgroups v1 or v2."""

import errno
import math
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.state import freezer

MAX_PROCESSES = 4096
LIMIT_NAME_BY_CONTROLLER = {"memory": "memory", "cpu": "cpus", "pids": "processes"}
_CPU_PERIOD_MICROSECONDS = 100_000
_BYTES_PER_MIB = 2**20


@dataclass(frozen=True)
class Cgroups:
    """Creates the cgroups of tasks on this host."""

    parents: Mapping[str, Path]
    """For each controller that works here, the group under which tasks get their own."""
    freezer_parent: Path | None = None
    """Where those are of version 1, the tree of version 2 in which a pausable task gets one more group."""

    @classmethod
    def find(cls, root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")) -> "Cgroups":
        """Find the controllers for which a group can really be created. In practice that takes root."""
        parents = {}
        for controller in LIMIT_NAME_BY_CONTROLLER:
            with suppress(OSError):
                if (root / "cgroup.controllers").exists():
                    parent = _create_v2_parent(root, controller)
                else:
                    parent = _find_v1_parent(root, membership_file, controller)
                trial_group = parent / f"gputide-trial-{os.getpid()}"
                trial_group.mkdir()
                trial_group.rmdir()
                parents[controller] = parent
        return cls(parents, freezer.find_separate_tree(root))

    @property
    def can_freeze(self) -> bool:
        is_version_2 = any((parent.parent / "cgroup.controllers").exists() for parent in self.parents.values())
        return is_version_2 or self.freezer_parent is not None

    @property
    def enforced(self) -> list[str]:
        """The names of the limits that can be enforced."""
        return [LIMIT_NAME_BY_CONTROLLER[controller] for controller in self.parents]

    def command_prefix(self) -> list[str]:
        """Return the words to put before a supervisor's command."""
        return []

    def create(self, name: str, cpus: int, memory_mib: int, supervisor: subprocess.Popen) -> list[str]:
        """Create the groups for the task that this supervisor is about to start, and return their paths."""
        groups = {controller: parent / f"gputide-{name}" for controller, parent in self.parents.items()}
        settings = _settings_by_controller(cpus, memory_mib)
        for controller, group in groups.items():
            group.mkdir(exist_ok=True)
            _write_settings(group, settings[controller])
        return sorted({str(group) for group in groups.values()})

    def create_for_freezer(self, name: str) -> list[str]:
        """Create the further group that a pausable task needs, if it needs one."""
        if self.freezer_parent is None:
            return []
        group = self.freezer_parent / f"gputide-{name}"
        group.mkdir(exist_ok=True)
        return [str(group)]


def join(groups: Iterable[str]) -> None:
    """Move the calling process into the groups."""
    for group in groups:
        Path(group, "cgroup.procs").write_text("0")


def remove_cpu_limit(groups: Iterable[str]) -> None:
    """Lift the CPU limit before a kill.

    Exiting takes CPU time too, and thousands of killed processes must not queue for one CPU's worth of it.
    """
    for group in groups:
        with suppress(OSError):
            _write_settings(Path(group), {"cpu.max": "max", "cpu.cfs_quota_us": -1})


def peak_memory_mib(groups: Sequence[str]) -> int | None:
    """Return the most memory that the task has used. Cached files count, as far as the limit leaves room for them."""
    peak_bytes = _read_first_file(groups, "memory.peak", "memory.max_usage_in_bytes")
    return int(peak_bytes) // _BYTES_PER_MIB if peak_bytes else None


def unreclaimable_mib(groups: Sequence[str]) -> int:
    """Return the memory that the task has now, apart from cached files, which the kernel can take back."""
    group = next(group for group in groups if Path(group, "memory.stat").exists())
    used_bytes = int(_read_first_file([group], "memory.current", "memory.usage_in_bytes"))
    statistics = dict(line.split() for line in Path(group, "memory.stat").read_text().splitlines())
    cached_bytes = int(statistics["active_file"]) + int(statistics["inactive_file"])
    return math.ceil((used_bytes - cached_bytes) / _BYTES_PER_MIB)


def change_memory_limit(groups: Sequence[str], memory_mib: int) -> None:
    # Version 1 refuses a limit above that for memory and swap together, so the latter is lifted meanwhile.
    for group in groups:
        _write_settings(Path(group), {"memory.memsw.limit_in_bytes": -1})
        _write_settings(Path(group), _memory_settings(memory_mib))


def ran_out_of_memory(groups: Sequence[str]) -> bool:
    events = _read_first_file(groups, "memory.events", "memory.oom_control")
    return bool(re.search(r"^oom_kill [1-9]", events, re.MULTILINE))


def remove(groups: Iterable[str]) -> None:
    for group in groups:
        with suppress(OSError):
            Path(group).rmdir()


def _memory_settings(memory_mib: int) -> dict[str, object]:
    """Swap is turned off, or a task over its limit would crawl on."""
    memory_bytes = memory_mib * _BYTES_PER_MIB
    return {
        "memory.max": memory_bytes,
        "memory.swap.max": 0,
        "memory.limit_in_bytes": memory_bytes,
        "memory.memsw.limit_in_bytes": memory_bytes,
    }


def _settings_by_controller(cpus: int, memory_mib: int) -> dict[str, dict[str, object]]:
    """Return the files to write, for both versions."""
    quota_microseconds = cpus * _CPU_PERIOD_MICROSECONDS
    return {
        "memory": _memory_settings(memory_mib),
        "cpu": {
            "cpu.max": f"{quota_microseconds} {_CPU_PERIOD_MICROSECONDS}",
            "cpu.cfs_period_us": _CPU_PERIOD_MICROSECONDS,
            "cpu.cfs_quota_us": quota_microseconds,
        },
        "pids": {"pids.max": MAX_PROCESSES},
    }


def _find_v1_parent(root: Path, membership_file: Path, controller: str) -> Path:
    """Return the agent's own group, so that whatever limits the agent also limits its tasks."""
    for line in membership_file.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return root / controller / path.lstrip("/")
    raise FileNotFoundError(controller)


def _create_v2_parent(root: Path, controller: str) -> Path:
    """Return a group of gputide's own. The agent's cannot be used, since a v2 group has processes or children."""
    root_control_file = root / "cgroup.subtree_control"
    if controller not in root_control_file.read_text().split():
        root_control_file.write_text(f"+{controller}")
    parent = root / "gputide"
    parent.mkdir(exist_ok=True)
    (parent / "cgroup.subtree_control").write_text(f"+{controller}")
    return parent


def _write_settings(group: Path, settings: Mapping[str, object]) -> None:
    """Write the settings that the group has a file for. A group has only the files of its own version."""
    for name, value in settings.items():
        if not (group / name).exists():
            continue
        try:
            (group / name).write_text(str(value))
        except OSError as error:
            # Version 1 refuses more CPU time than the agent itself has. The agent's own limit then holds for the task.
            is_above_agents_limit = name == "cpu.cfs_quota_us" and error.errno == errno.EINVAL
            if not is_above_agents_limit:
                raise


def _read_first_file(groups: Sequence[str], *names: str) -> str:
    """Return the text of the first of these files that any group has, or an empty string."""
    for group in groups:
        for name in names:
            with suppress(OSError):
                return Path(group, name).read_text()
    return ""
