"""gputide's side of the speed benchmark. Each measure needs a new site of its own."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import psutil

from benchmarks import slurm, speed_methods
from benchmarks.api_client import ApiClient
from benchmarks.fake_hosts import FakeHost, keep_reporting
from benchmarks.measuring import percentile
from benchmarks.speed_methods import (
    PARALLEL_CLIENTS,
    PRINT_TIME_SCRIPT,
    WAITING_TASK_COUNT,
    Measurement,
    measure_start_latency,
)
from gputide.core.units import DAY, HOUR, MINUTE
from tests.support.deployment import Site, from_now, unix
from tests.support.faults import open_folder

STOPPED_TASK_COUNT = 120
GRACE_SECONDS = 1
TASKS_PER_BULK_REQUEST = 1000
PLANNING_TIMEOUT_SECONDS = 300


def measure_starts(site: Site) -> Iterator[Measurement]:
    """Measure the time from a submission to the start of its process.

    Each task has a script that the host must fetch. It states no run time, so that is predicted.
    """
    host = site.add_host()
    agent = psutil.Process(host.agent.popen.pid)
    script_id = site.borrower.upload(PRINT_TIME_SCRIPT.encode())
    body = {"command": ["sh", "job.sh"], "inputs": [{"upload": script_id, "path": "job.sh"}]}
    project = site.folder / "project"
    project.mkdir()
    (project / "job.sh").write_text(f"#!/bin/sh\n{PRINT_TIME_SCRIPT}\n")

    def wait_for_log(task_id: str) -> str:
        site.borrower.final(task_id)
        return site.borrower.log(task_id).decode()

    def run_through_api() -> str:
        task = site.borrower.ok("POST", "tasks/", body)
        return wait_for_log(task["id"])

    def run_through_cli() -> str:
        task = site.json("run", "-d", "sh", "job.sh", cwd=project)
        return wait_for_log(task["id"])

    def end_spare_supervisor() -> None:
        """End the process that the agent keeps ready for the next task, as the agent does after an idle minute."""
        for child in agent.children(recursive=True):
            with suppress(psutil.Error):
                if "gputide.agent.supervisor" in child.cmdline():
                    child.kill()

    yield Measurement("start, API", measure_start_latency(run_through_api))
    yield Measurement("start, API, after idling", measure_start_latency(run_through_api, end_spare_supervisor))
    yield Measurement("start, gputide run", measure_start_latency(run_through_cli))


def measure_stops(site: Site) -> Iterator[Measurement]:
    """Measure how long a task that ignores SIGTERM outlives its reservation and its grace period."""

    def measure_overstay(number: int) -> float:
        host = hosts[number % len(hosts)]

        def submit(script: str) -> str:
            command = ["sh", "-c", script]
            return site.borrower.submit(
                host, "", command=command, time_seconds=1, grace_seconds=GRACE_SECONDS, memory_mib=256
            )

        lifetime = speed_methods.run_stubborn_task(pipe_folder / str(number), submit)
        task = site.borrower.final(lifetime.task_id)
        kill_due_at = unix(task["reserved_until"]) + GRACE_SECONDS
        return lifetime.gone_at - kill_due_at

    # One thread for each of the four GPUs keeps them all busy.
    with open_folder() as pipe_folder, ThreadPoolExecutor(max_workers=4) as pool:
        hosts = [site.add_host("--share", pipe_folder, gpus="2xT4") for _ in range(2)]
        overstays = list(pool.map(measure_overstay, range(STOPPED_TASK_COUNT)))
    result = f"median {statistics.median(overstays):.3f} s, 99th percentile {percentile(overstays, 0.99):.3f} s"
    yield Measurement("gone after its stop", result)


@contextmanager
def host_lent_later(site: Site) -> Iterator[None]:
    """Add a host with as many GPUs as Slurm's node. Its window opens in half an hour, so every task waits."""
    owner = ApiClient(site.port, site.owner.token)
    host = FakeHost(owner, site.port, "node", gpu_count=slurm.GPU_COUNT, gpu_model="T4")
    window = {"host": host.id, "timezone": "UTC", "start": from_now(30 * MINUTE), "end": from_now(20 * DAY)}
    owner.call("POST", "/api/v1/windows/", window)
    with keep_reporting([host]):
        yield


def measure_single_submissions(site: Site, *, client_count: int) -> Iterator[Measurement]:
    body = {"command": ["sleep", "3600"], "time_seconds": HOUR}

    def make_submitter() -> Callable[[], object]:
        client = ApiClient(site.port, site.borrower.token)
        return partial(client.call, "POST", "/api/v1/tasks/", body)

    with host_lent_later(site):
        warm_up = make_submitter()
        warm_up()
        submitters = [make_submitter() for _ in range(client_count)]
        yield speed_methods.measure_submission_rate(submitters)


def measure_bulk_submission(site: Site) -> Iterator[Measurement]:
    """Measure how fast a long queue is accepted, and how soon all of its tasks have a promised start."""
    bodies = [
        {"command": ["sleep", "3600"], "time_seconds": speed_methods.waiting_task_minutes(number) * MINUTE}
        for number in range(WAITING_TASK_COUNT)
    ]
    with host_lent_later(site):
        client = ApiClient(site.port, site.borrower.token)
        warm_up_task = client.call("POST", "/api/v1/tasks/", bodies[0])
        site.borrower.until(warm_up_task["id"], state="scheduled")

        began = time.monotonic()
        for first in range(0, WAITING_TASK_COUNT, TASKS_PER_BULK_REQUEST):
            client.call("POST", "/api/v1/tasks/bulk/", {"tasks": bodies[first : first + TASKS_PER_BULK_REQUEST]})
        accepted_at = time.monotonic()
        client.wait_until_tasks_are_planned(PLANNING_TIMEOUT_SECONDS, poll_seconds=0.2)
        promised_at = time.monotonic()

        rate = WAITING_TASK_COUNT / (accepted_at - began)
        yield Measurement("accepted, in bulk", f"{rate:.0f} a second")
        result = (
            f"all promised {promised_at - began:.1f} s after the first was sent "
            f"({promised_at - accepted_at:.1f} s after the last reply)"
        )
        yield Measurement(f"{WAITING_TASK_COUNT} waiting", result)


MEASURES: dict[str, Callable[[Site], Iterator[Measurement]]] = {
    "starts": measure_starts,
    "single": partial(measure_single_submissions, client_count=1),
    "parallel": partial(measure_single_submissions, client_count=PARALLEL_CLIENTS),
    "bulk": measure_bulk_submission,
    "stops": measure_stops,
}
