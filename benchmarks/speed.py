"""Measure how fast gputide and Slurm start, accept, promise and stop tasks.

This needs root. It runs in a network namespace of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import speed_of_slurm
from benchmarks.speed_methods import Measurement
from benchmarks.speed_of_gputide import MEASURES
from gputide.agent.state import cgroups
from tests.support.deployment import Site
from tests.support.servers import Postgres
from tests.support.slow_cpu import cgroup_with_cores

IN_OWN_NETWORK_VARIABLE = "GPUTIDE_BENCH_ALONE"


def run_again_in_own_network(cores: float | None) -> int:
    """Run this same command in a new network namespace, and return its exit code.

    With `cores`, the command and all that it starts share that much processor time.
    """
    script = f'ip link set lo up && ip address add 127.0.0.2/8 dev lo && {IN_OWN_NETWORK_VARIABLE}=1 exec "$@"'
    command = ["unshare", "--net", "sh", "-c", script, "sh", *sys.orig_argv]
    if cores is None:
        return subprocess.run(command, check=False).returncode
    with cgroup_with_cores(cores) as group:
        return subprocess.run(command, preexec_fn=partial(cgroups.join, [str(group)]), check=False).returncode


def measure_gputide(measure_names: list[str], postgres: Postgres | None) -> Iterator[Measurement]:
    """Take each measure on a new site. The site is the embedded one, unless it is given PostgreSQL."""
    for name in measure_names:
        with tempfile.TemporaryDirectory() as folder, Site(Path(folder), postgres, fair_share_percent=100) as site:
            yield from MEASURES[name](site)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", default=["slurm", "embedded", "production"])
    parser.add_argument("--measures", nargs="+", default=list(MEASURES), choices=MEASURES)
    parser.add_argument("--cores", type=float, help="Hold each system and its clients to this part of a core.")
    options = parser.parse_args()
    if IN_OWN_NETWORK_VARIABLE not in os.environ:
        sys.exit(run_again_in_own_network(options.cores))

    with Postgres(durable=True) as postgres:
        for system in options.systems:
            if system == "slurm":
                measurements = speed_of_slurm.measure(options.measures)
            elif system == "production":
                measurements = measure_gputide(options.measures, postgres)
            else:
                measurements = measure_gputide(options.measures, postgres=None)
            for label, result in measurements:
                print(f"{system:12}{label:26}{result}", flush=True)


if __name__ == "__main__":
    main()
