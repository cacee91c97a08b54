"""A cgroup that gives its processes only a part of one core."""

import os
from contextlib import contextmanager

from gputide.agent.state.cgroups import Cgroups
from tests.support.waiting import until

PERIOD_MICROSECONDS = 100_000


@contextmanager
def cgroup_with_cores(cores):
    """Yield the folder of a new group, below this process's own. This needs root."""
    group = Cgroups.find().parents["cpu"] / f"slow-cpu-{os.getpid()}"
    group.mkdir()
    try:
        quota_microseconds = round(cores * PERIOD_MICROSECONDS)
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{quota_microseconds} {PERIOD_MICROSECONDS}")
        else:
            (group / "cpu.cfs_quota_us").write_text(str(quota_microseconds))
        yield group
    finally:
        until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
