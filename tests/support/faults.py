"""Real tasks on the production layout, while its parts are killed and its links are cut.

Each task's process reports that it is alive through a named pipe, which the sandbox shares and no fault touches. So the
checks do not rely on the service's own records alone.
"""

import os
import random
import secrets
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import httpx
import psycopg

from tests.support import needs
from tests.support.waiting import processes_with, until

HOSTS = 4
MAX_UNFINISHED_TASKS = 24
EVERY_NTH_OVERRUNS = 10
TOLERANCE_SECONDS = 0.5

# These scripts get the pipe as $0, the task's number as $1, and how long to work as $2.
_SAY = 'say() { echo "$1 $GPUTIDE_TASK_ID $GPUTIDE_ATTEMPT $GPUTIDE_GPU_UUIDS $EPOCHREALTIME" > "$0"; }; say alive; '
_WORKS = _SAY + 'sleep "$2"; echo "$1" | tee result; say done'
_OVERRUNS = _SAY + "trap '' TERM; while sleep 0.05; do say alive; done"


@dataclass
class Outcome:
    faults: Counter
    seconds: float
    violations: list[str]
    longest_overstay_seconds: float


@dataclass
class _Report:
    """One line that a task's process wrote to the pipe."""

    word: str
    task_id: str
    attempt: int
    gpu: str
    at: float


def run(site, postgres, *, tasks, seed, most_seconds):
    """Run that many tasks on a `Production` site, while every kind of fault happens at least once."""
    began = time.monotonic()
    earlier_ids = {task_id for (task_id,) in _query(site, "SELECT id FROM reservations_task")}
    with open_folder() as folder, _collecting_reports(folder / "witness") as (pipe, reports):
        flags = ["--share", pipe.parent] if needs.has_sandbox() else []
        hosts = [site.add_host(*flags, gpus="2xT4", relayed=True) for _ in range(HOSTS)]
        tasks_have_ended = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            faults = _possible_faults(site, postgres, hosts)
            breaking = pool.submit(_break_things, faults, random.Random(seed), tasks_have_ended)
            try:
                numbers = _run_tasks(site.borrower, pipe, tasks, random.Random(seed), deadline=began + most_seconds)
            finally:
                tasks_have_ended.set()
            fault_counts = breaking.result()
        until(lambda: site.health() == "ok")

    violations = [
        *_check_records(site, numbers, earlier_ids),
        *_check_finishes(numbers, reports),
        *_check_overlaps(reports),
    ]
    overstays = _overstays(site, reports)
    for attempt, seconds in overstays.items():
        if seconds > TOLERANCE_SECONDS:
            violations.append(f"{attempt} outlived its stop by {seconds:.2f} s")
    violations += [f"process {process} is left" for process in processes_with(str(pipe))]
    return Outcome(
        faults=fault_counts,
        seconds=time.monotonic() - began,
        violations=violations,
        longest_overstay_seconds=max(overstays.values()),
    )


@contextmanager
def open_folder():
    """Yield a temporary folder that the tasks' own user can read."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def _collecting_reports(pipe):
    """Create the named pipe. Yield it, and a list to which a thread adds each `_Report` that arrives."""
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    reports = []

    def collect(lines):
        for line in lines:
            if line == "end\n":
                return
            word, task_id, attempt, gpu, at = line.split()
            reports.append(_Report(word=word, task_id=task_id, attempt=int(attempt), gpu=gpu, at=float(at)))

    # It is opened for writing too, or else the reader would see the end of the file after each task's line.
    with os.fdopen(os.open(pipe, os.O_RDWR)) as lines:
        reader = threading.Thread(target=collect, args=[lines], daemon=True)
        reader.start()
        try:
            yield pipe, reports
        finally:
            pipe.write_text("end\n")
            reader.join()


# Faults


def _possible_faults(site, postgres, hosts):
    """Return lists of faults by kind. A fault is a function that causes it and a function that mends it."""
    faults = defaultdict(list)
    for name, part in (site.parts | {"postgres": postgres}).items():
        kind = name.partition("-")[0]  # Both web-1 and web-2 are of the kind "web".
        faults[kind].append((part.kill, part.start))
    for host in hosts:
        faults["agent"].append((host.agent.kill, host.agent.start))
        faults["link"].append((host.link.cut, host.link.mend))
    return faults


def _break_things(faults, rng, tasks_have_ended):
    """Cause two faults at a time, each for 1 to 6 seconds. Return how often each kind has happened."""
    counts = Counter()
    while not tasks_have_ended.is_set():
        kinds = rng.sample(sorted(faults), len(faults))
        for first in range(0, len(kinds), 2):
            tasks_have_ended.wait(rng.uniform(2, 8))
            if tasks_have_ended.is_set() and counts.keys() == faults.keys():
                return counts
            pair = kinds[first : first + 2]
            chosen = [rng.choice(faults[kind]) for kind in pair]
            for cause, _ in chosen:
                cause()
            for _, mend in chosen:
                time.sleep(rng.uniform(1, 3))
                mend()
            counts.update(pair)
    return counts


# Tasks


def _overruns(number):
    return number % EVERY_NTH_OVERRUNS == 0


def _run_tasks(api, pipe, count, rng, deadline):
    """Submit `count` tasks, a few at a time. Once all have ended, return each one's number by its id."""
    numbers = {}

    def request_until_answered(method, path, **options):
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                reply = api.request(method, path, **options)
                if reply.status_code < 500:
                    return reply.raise_for_status().json()
            time.sleep(0.3)
        raise TimeoutError(f"{len(numbers)} of {count} tasks were accepted in the time given, and some have not ended.")

    while True:
        unfinished = request_until_answered("GET", "tasks/?final=false&limit=100")["results"]
        if not unfinished and len(numbers) == count:
            return numbers
        room = MAX_UNFINISHED_TASKS - len(unfinished)
        for number in range(len(numbers), min(count, len(numbers) + room)):
            # The key lets the request be repeated without making a second task.
            headers = {"Idempotency-Key": secrets.token_hex(8)}
            task = request_until_answered("POST", "tasks/", json=_task_body(number, pipe, rng), headers=headers)
            numbers[task["id"]] = number
        time.sleep(0.5)


def _task_body(number, pipe, rng):
    script = _OVERRUNS if _overruns(number) else _WORKS
    work_seconds = f"{rng.uniform(0, 1):.2f}"
    return {
        "command": ["bash", "-c", script, str(pipe), str(number), work_seconds],
        "time_seconds": 2 if _overruns(number) else 60,
        "grace_seconds": 1,
        "memory_mib": 256,
    }


# Checks. Each yields a sentence for each violation.


def _query(site, sql):
    with psycopg.connect(site.env["GPUTIDE_DATABASE_URL"]) as connection:
        return connection.execute(sql).fetchall()


def _check_records(site, numbers, earlier_ids):
    api = site.borrower
    states = dict(_query(site, "SELECT id, state FROM reservations_task"))
    for task_id in states.keys() - numbers.keys() - earlier_ids:
        yield f"{task_id} was made, and never accepted"

    for task_id, number in numbers.items():
        state = states.get(task_id)
        expected_state = "timeout" if _overruns(number) else "completed"
        if state != expected_state:
            message = api.get(f"tasks/{task_id}/").json().get("message")
            yield f"{task_id} is {state}, not {expected_state}: {message}"
        elif state == "completed":
            last_log_line = api.log(task_id).decode().splitlines()[-1]
            result = api.output(task_id, "result").strip()
            if last_log_line != str(number) or result != str(number):
                yield f"{task_id} has lost its log or its file"

    repeated_exits = "SELECT task_id FROM reservations_event WHERE kind = 'exited' GROUP BY 1 HAVING count(*) > 1"
    for (task_id,) in _query(site, repeated_exits):
        yield f"{task_id} is recorded as completed twice"
    for (claim_id,) in _query(site, "SELECT id FROM reservations_claim"):
        yield f"claim {claim_id} is left"


def _check_finishes(numbers, reports):
    finishes = Counter(report.task_id for report in reports if report.word == "done")
    for task_id, number in numbers.items():
        expected_finishes = 0 if _overruns(number) else 1
        if finishes[task_id] != expected_finishes:
            yield f"{task_id} ran to its end {finishes[task_id]} times"


def _check_overlaps(reports):
    times_by_gpu = defaultdict(lambda: defaultdict(list))
    for report in reports:
        times_by_gpu[report.gpu][report.task_id, report.attempt].append(report.at)
    for gpu, times_by_attempt in times_by_gpu.items():
        spans = sorted((min(times), max(times), attempt) for attempt, times in times_by_attempt.items())
        for (_, earlier_end, earlier), (later_start, _, later) in pairwise(spans):
            if later_start < earlier_end:
                yield f"{earlier} and {later} were on {gpu} at once"


def _overstays(site, reports):
    """Return how many seconds after its stop time each attempt's process was last alive."""
    rows = _query(site, "SELECT task_id, attempt, kill_by FROM reservations_reservation WHERE attempt IS NOT NULL")
    stop_times = {(task_id, attempt): kill_by.timestamp() for task_id, attempt, kill_by in rows}
    overstays = {}
    for report in reports:
        attempt = (report.task_id, report.attempt)
        overstays[attempt] = report.at - stop_times[attempt]
    return overstays
