"""Measure what one user's excess costs another user, on the embedded server."""

import argparse
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.speed_methods import PRINT_TIME_SCRIPT
from tests.support.deployment import Host, Site
from tests.support.stalled_clients import stalled_requests
from tests.support.waiting import until

WAITING_TASK_COUNT = 10_000
TASKS_PER_REQUEST = 1000
STALLED_DOWNLOAD_COUNT = 40
FILE_COUNT = 100_000
TIMED_STARTS = 10
PAUSE_BETWEEN_STARTS_SECONDS = 0.7
TIMEOUT_SECONDS = 600
LOCK_PROBE_SECONDS = 0.002


def time_starts(site: Site, host: Host) -> str:
    """Describe the times from submission to start for the owner, who is the user with no excess."""
    inputs = [{"upload": site.owner.upload(PRINT_TIME_SCRIPT.encode()), "path": "job.sh"}]
    latencies = []
    for _ in range(TIMED_STARTS):
        time.sleep(PAUSE_BETWEEN_STARTS_SECONDS)
        submitted_at = time.time()
        task = site.owner.run(host, "", command=["sh", "job.sh"], inputs=inputs)
        latencies.append(float(site.owner.log(task["id"])) - submitted_at)
    return f"median {statistics.median(latencies):.3f} s, slowest {max(latencies):.3f} s"


def measure_long_queue(site: Site, host: Host) -> str:
    admin = site.add_user("root", "--admin")
    admin.ok("PATCH", "quotas/users/bo/", {"gpus": 1})
    bodies = [{"command": ["sleep", "3600"], "time_seconds": 3600}] * TASKS_PER_REQUEST
    for _ in range(WAITING_TASK_COUNT // TASKS_PER_REQUEST):
        last_id = site.borrower.ok("POST", "tasks/bulk/", {"tasks": bodies})["results"][-1]["id"]
    just_sent = time_starts(site, host)
    until(lambda: site.borrower.task(last_id)["reason"] == "quota_gpus", TIMEOUT_SECONDS)
    return f"{time_starts(site, host)} (right after they were sent: {just_sent})"


def measure_stalled_downloads(site: Site, host: Host) -> str:
    task = site.borrower.run(host, "open('big', 'wb').truncate(32 * 2**20)")
    with stalled_requests(site, site.borrower, STALLED_DOWNLOAD_COUNT, f"GET /api/v1/tasks/{task['id']}/outputs/big"):
        return time_starts(site, host)


def measure_many_files(site: Site, host: Host) -> str:
    """Find the longest time for which the database's write lock is held, from the task's start to its deletion."""
    script = f"for number in range({FILE_COUNT}): open(str(number), 'w').close()"
    task_id = site.borrower.submit(host, script, time_seconds=TIMEOUT_SECONDS)
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(end_and_delete_files, site, task_id)
        longest_seconds = find_longest_lock(site, is_done=ending.done)
        ending.result()
    return f"the write lock was held for {longest_seconds:.3f} s at most"


def end_and_delete_files(site: Site, task_id: str) -> None:
    until(lambda: site.borrower.ok("GET", f"tasks/{task_id}/", wait=60)["final"], TIMEOUT_SECONDS)
    assert site.borrower.task(task_id)["state"] == "completed"
    assert site.borrower.output(task_id, str(FILE_COUNT - 1)) == ""
    site.borrower.ok("DELETE", f"tasks/{task_id}/files/")


def find_longest_lock(site: Site, is_done: Callable[[], bool]) -> float:
    """Try to take the write lock every few milliseconds, and return the longest time in which that failed."""
    longest_seconds = 0.0
    with closing(sqlite3.connect(site.data_dir / "gputide.sqlite3", timeout=0, isolation_level=None)) as database:
        last_free_at = time.monotonic()
        while not is_done():
            try:
                database.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                longest_seconds = max(longest_seconds, time.monotonic() - last_free_at)
            else:
                database.execute("ROLLBACK")
                last_free_at = time.monotonic()
            time.sleep(LOCK_PROBE_SECONDS)
    return longest_seconds


MEASURES = {
    "usual": time_starts,
    "downloads": measure_stalled_downloads,
    "files": measure_many_files,
    "queue": measure_long_queue,  # This comes last, since its tasks stay.
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", default=list(MEASURES), choices=MEASURES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
        host = site.add_host(gpus="2xT4")
        time_starts(site, host)  # The first starts load modules and train the first model.
        for name in options.measures:
            print(f"{name:12}{MEASURES[name](site, host)}", flush=True)


if __name__ == "__main__":
    main()
