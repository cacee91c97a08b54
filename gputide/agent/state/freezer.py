"""Freezing a task's processes, with the freezer of cgroups v2. A frozen process gets no CPU time, but can be killed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def find_separate_tree(root: Path = Path("/sys/fs/cgroup")) -> Path | None:
    """Return the tree of version 2 on a host whose controllers are of version 1, if groups in it can be frozen."""
    tree = root / "unified"
    trial_group = tree / f"gputide-trial-{os.getpid()}"
    with suppress(OSError):
        trial_group.mkdir()
        can_freeze = (trial_group / "cgroup.freeze").exists()
        trial_group.rmdir()
        if can_freeze:
            return tree
    return None


class Freezer:
    def __init__(self, groups: Sequence[str]) -> None:
        """Find the one of a task's cgroups that can be frozen."""
        freezable = [Path(group) for group in groups if Path(group, "cgroup.freeze").exists()]
        if not freezable:
            raise OSError("this host has no freezer of cgroups v2")
        self._group = freezable[0]

    def freeze(self) -> None:
        """Begin to freeze. A process that is inside the kernel takes a while, so wait for `is_frozen`."""
        (self._group / "cgroup.freeze").write_text("1")

    def thaw(self) -> None:
        (self._group / "cgroup.freeze").write_text("0")

    def is_frozen(self) -> bool:
        return "frozen 1" in (self._group / "cgroup.events").read_text().splitlines()

    def pids(self) -> list[int]:
        return [int(pid) for pid in (self._group / "cgroup.procs").read_text().split()]
