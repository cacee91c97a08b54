"""From sending POST tasks/ to the first instruction of the task's process, on an idle host, in each deployment."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support import needs
from tests.support.deployment import Site
from tests.support.servers import Postgres

_WARM_UP = 4


def measure(site: Site, count: int) -> list[float]:
    """Each task has a file to fetch, and no stated time, so it is predicted. The predictor retrains meanwhile."""
    site.add_host()
    inputs = [{"upload": site.borrower.upload(b"pass"), "path": "train.py"}]
    latencies = []
    for _ in range(_WARM_UP + count):
        sent = time.time()
        task_id = site.borrower.ok("POST", "tasks/", {"command": ["date", "+%s.%N"], "inputs": inputs})["id"]
        site.borrower.final(task_id)
        latencies.append(float(site.borrower.log(task_id)) - sent)
        time.sleep(0.5)
    return latencies[_WARM_UP:]


def report(name: str, count: int, postgres: Postgres | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), postgres) as site:
        latencies = measure(site, count)
    median, high = statistics.median(latencies), statistics.quantiles(latencies, n=20)[-1]
    print(f"{name:<12}median {median:.3f} s   95th percentile {high:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=40)
    count = parser.parse_args().tasks
    print(f"{count} tasks, {'sandboxed' if needs.has_sandbox() else 'unconfined'}")
    report("embedded", count)
    with Postgres() as postgres:
        report("production", count, postgres)


if __name__ == "__main__":
    main()
