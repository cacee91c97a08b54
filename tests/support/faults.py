"""Real tasks on the production layout, while its parts are killed and its links are cut.

Each task's process says when it is alive through a pipe that the sandbox shares, which no fault touches. So the checks
do not rest on the service's own account alone.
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
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import psycopg

from tests.support import needs
from tests.support.waiting import processes_with, until

HOSTS, MOST_UNENDED, EVERY_NTH_OVERRUNS = 4, 24, 10
TOLERANCE_SECONDS = 0.5

_SAY = 'say() { echo "$1 $GPUTIDE_TASK_ID $GPUTIDE_ATTEMPT $GPUTIDE_GPU_UUIDS $EPOCHREALTIME" > "$0"; }; say alive; '
_WORKS = _SAY + 'sleep "$2"; echo "$1" | tee result; say done'
_OVERRUNS = _SAY + "trap '' TERM; while sleep 0.05; do say alive; done"


@dataclass
class Outcome:
    faults: Counter
    seconds: float
    violations: list[str]
    longest_overstay_seconds: float


def run(site, postgres, *, tasks, seed, most_seconds):
    """Every kind of fault happens at least once."""
    began, faults = time.monotonic(), Counter()
    with open_folder() as folder, _witness(folder / "witness") as (pipe, said):
        flags = ["--share", pipe.parent] if needs.has_sandbox() else []
        hosts = [site.add_host(*flags, gpus="2xT4", relayed=True) for _ in range(HOSTS)]
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            breaking = pool.submit(_break_things, _faults(site, postgres, hosts), random.Random(seed), faults, done)
            try:
                accepted = _submit_all(site.borrower, pipe, tasks, random.Random(seed), began + most_seconds)
            finally:
                done.set()
            breaking.result()
        until(lambda: site.health() == "ok")
    overstays = _overstays(site, said)
    violations = [*_of_the_records(site, accepted), *_of_the_processes(accepted, said)]
    violations += [
        f"{key} outlived its stop by {late:.2f} s" for key, late in overstays.items() if late > TOLERANCE_SECONDS
    ]
    violations += [f"process {process} is left" for process in processes_with(str(pipe))]
    return Outcome(faults, time.monotonic() - began, violations, max(overstays.values()))


@contextmanager
def open_folder():
    """One that the tasks' own user can reach."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def _witness(pipe):
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    said = []
    with os.fdopen(os.open(pipe, os.O_RDWR)) as lines:
        reader = threading.Thread(
            target=lambda: said.extend(map(str.split, iter(lines.readline, "end\n"))), daemon=True
        )
        reader.start()
        try:
            yield pipe, said
        finally:
            pipe.write_text("end\n")
            reader.join()


def _faults(site, postgres, hosts):
    """By kind, each with what does it and what mends it."""
    kinds = defaultdict(list)
    for name, part in (site.parts | {"postgres": postgres}).items():
        kinds[name.partition("-")[0]].append((part.kill, part.start))
    for host in hosts:
        kinds["agent"].append((host.agent.kill, host.agent.start))
        kinds["link"].append((host.link.cut, host.link.mend))
    return kinds


def _break_things(kinds, rng, faults, done):
    """Two at a time, each for 1 to 6 seconds."""
    while not done.is_set():
        order = rng.sample(sorted(kinds), len(kinds))
        for pair in (order[first : first + 2] for first in range(0, len(order), 2)):
            if done.wait(rng.uniform(2, 8)) and faults.keys() == kinds.keys():
                return
            chosen = [rng.choice(kinds[kind]) for kind in pair]
            for do, _ in chosen:
                do()
            for _, mend in chosen:
                time.sleep(rng.uniform(1, 3))
                mend()
            faults.update(pair)


def _submit_all(api, pipe, count, rng, deadline):
    """Return the number of each by its id, once all have ended. A client asks again, under one key, until it hears."""

    def insist(ask):
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if (reply := ask()).status_code < 500:
                    return reply.raise_for_status().json()
            time.sleep(0.3)
        raise TimeoutError(
            f"{len(accepted)} of {count} tasks were accepted in the time given, and some have not ended."
        )

    accepted = {}
    while (unended := len(insist(partial(api.get, "tasks/?final=false&limit=100"))["results"])) or len(
        accepted
    ) < count:
        for number in range(len(accepted), min(count, len(accepted) + MOST_UNENDED - unended)):
            script, seconds = (_WORKS, 60) if number % EVERY_NTH_OVERRUNS else (_OVERRUNS, 2)
            command = ["bash", "-c", script, str(pipe), str(number), f"{rng.uniform(0, 1):.2f}"]
            body = {"command": command, "time_seconds": seconds, "grace_seconds": 1, "memory_mib": 256}
            key = {"Idempotency-Key": secrets.token_hex(8)}
            accepted[insist(partial(api.post, "tasks/", json=body, headers=key))["id"]] = number
        time.sleep(0.5)
    return accepted


def _rows(site, query):
    with psycopg.connect(site.env["GPUTIDE_DATABASE_URL"]) as connection:
        return connection.execute(query).fetchall()


def _of_the_records(site, accepted):
    states = dict(_rows(site, "SELECT id, state FROM reservations_task"))
    yield from (f"{task} was made, and never accepted" for task in states.keys() - accepted.keys())
    for task, number in accepted.items():
        wanted, api = "completed" if number % EVERY_NTH_OVERRUNS else "timeout", site.borrower
        if states.get(task) != wanted:
            yield f"{task} is {states.get(task)}, not {wanted}: {api.get(f'tasks/{task}/').json().get('message')}"
        elif wanted == "completed":
            kept = {api.log(task).decode().splitlines()[-1], api.get(f"tasks/{task}/outputs/result").text.strip()}
            yield from [f"{task} has lost its log or its file"] * (kept != {str(number)})
    ends = "SELECT task_id FROM reservations_event WHERE kind = 'exited' GROUP BY 1 HAVING count(*) > 1"
    yield from (f"{task} is recorded as completed twice" for (task,) in _rows(site, ends))
    yield from (f"claim {claim} is left" for (claim,) in _rows(site, "SELECT id FROM reservations_claim"))


def _of_the_processes(accepted, said):
    finished = Counter(task for word, task, *_ in said if word == "done")
    for task, number in accepted.items():
        if finished[task] != bool(number % EVERY_NTH_OVERRUNS):
            yield f"{task} ran to its end {finished[task]} times"
    on_gpu = defaultdict(lambda: defaultdict(list))
    for _, task, attempt, gpu, at in said:
        on_gpu[gpu][task, attempt].append(float(at))
    for gpu, attempts in on_gpu.items():
        for (_, end, first), (start, _, second) in pairwise(
            sorted((min(t), max(t), key) for key, t in attempts.items())
        ):
            if start < end:
                yield f"{first} and {second} were on {gpu} at once"


def _overstays(site, said):
    """How long after its stop time each process was last alive."""
    rows = _rows(site, "SELECT task_id, attempt, kill_by FROM reservations_reservation WHERE attempt IS NOT NULL")
    stops = {(task, str(attempt)): kill_by.timestamp() for task, attempt, kill_by in rows}
    return {(task, attempt): float(at) - stops[task, attempt] for _, task, attempt, _, at in said}
