"""The sizes and the methods of measuring that the speed benchmark uses for both gputide and Slurm."""

import os
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import percentile

WARM_UP_STARTS = 4
TIMED_STARTS = 40
SINGLE_SUBMISSIONS = 800
PARALLEL_CLIENTS = 8
WAITING_TASK_COUNT = 2000

PRINT_TIME_SCRIPT = "date +%s.%N"
# This script ignores SIGTERM, and writes its start time into a named pipe. A reader reaches the end of the pipe when
# the last process that has it open is gone.
STUBBORN_SCRIPT = "trap '' TERM; exec 3> {pipe}; date +%s.%N >&3; sleep 600"


class Measurement(NamedTuple):
    label: str
    result: str


class Lifetime(NamedTuple):
    task_id: str
    started_at: float
    gone_at: float


def measure_start_latency(run_task: Callable[[], str], before_each: Callable[[], None] | None = None) -> str:
    """Describe the time from a submission to the start of its process.

    `run_task` submits a task that runs `PRINT_TIME_SCRIPT`, and returns what the task has printed.
    """
    latencies = []
    for _ in range(WARM_UP_STARTS + TIMED_STARTS):
        if before_each:
            before_each()
        submitted_at = time.time()
        started_at = float(run_task())
        latencies.append(started_at - submitted_at)
        # The pause is random, so that submissions do not fall into step with a periodic pass of the scheduler.
        time.sleep(random.uniform(0.3, 1))
    timed = latencies[WARM_UP_STARTS:]
    return f"median {statistics.median(timed):.3f} s, 95th percentile {percentile(timed, 0.95):.3f} s"


def measure_submission_rate(submitters: list[Callable[[], object]]) -> Measurement:
    """Measure how many tasks are accepted in a second. Each submitter submits one task a call, in its own thread."""

    def submit_share(submit: Callable[[], object]) -> None:
        for _ in range(SINGLE_SUBMISSIONS // len(submitters)):
            submit()

    with ThreadPoolExecutor(len(submitters)) as pool:
        began = time.monotonic()
        list(pool.map(submit_share, submitters))
    rate = SINGLE_SUBMISSIONS / (time.monotonic() - began)
    return Measurement(f"accepted, {len(submitters)} at a time", f"{rate:.0f} a second")


def waiting_task_minutes(number: int) -> int:
    """Return a length of 10 to 60 minutes, so that 2,000 tasks fit on 8 GPUs within a week."""
    return 10 + number * 7 % 51


def run_stubborn_task(pipe: Path, submit: Callable[[str], str]) -> Lifetime:
    """Submit `STUBBORN_SCRIPT`, and wait until its processes are gone. `submit` returns the task's id."""
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    task_id = submit(STUBBORN_SCRIPT.format(pipe=pipe))
    started_at = float(pipe.read_text())
    return Lifetime(task_id, started_at, gone_at=time.time())
