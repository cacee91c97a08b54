"""Starting, accepting, promising and stopping, beside Slurm. It needs root, and gives itself a network of its own."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import fleet, slurm
from benchmarks.fleet import percentile
from tests.support.deployment import Site, from_now, unix
from tests.support.faults import open_folder
from tests.support.servers import Postgres
from tests.support.waiting import until

WARM_UP, STARTS, SINGLES, CLIENTS, WAITING, STOPS = 4, 40, 800, 8, 2000, 120
STAMP = "date +%s.%N"
# The pipe ends when the last process that has it open is gone.
STUBBORN = "trap '' TERM; exec 3> {pipe}; date +%s.%N >&3; sleep 600"


def latencies(start_one: Callable[[], str], before: Callable[[], None] = lambda: None) -> str:
    found = []
    for _ in range(WARM_UP + STARTS):
        before()
        sent = time.time()
        found.append(float(start_one()) - sent)
        time.sleep(random.uniform(0.3, 1))
    return (
        f"median {statistics.median(found[WARM_UP:]):.3f} s, 95th percentile {percentile(found[WARM_UP:], 0.95):.3f} s"
    )


def rate(client: Callable[[], Callable[[], object]], clients: int) -> str:
    def submit(one: Callable[[], object]) -> None:
        for _ in range(SINGLES // clients):
            one()

    with ThreadPoolExecutor(clients) as pool:
        began = time.monotonic()
        list(pool.map(submit, [client() for _ in range(clients)]))
    return f"{SINGLES / (time.monotonic() - began):.0f} a second"


def minutes(number: int) -> int:
    """From 10 to 60, so that 2,000 fit on 8 GPUs within a week."""
    return 10 + number * 7 % 51


def lifetime(pipe: Path, submit: Callable[[str], str]) -> tuple[str, float, float]:
    """A stubborn task's id, and when its processes began and were gone."""
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    name = submit(STUBBORN.format(pipe=pipe))
    return name, float(pipe.read_text()), time.time()


def of_slurm() -> Iterator[tuple[str, str]]:
    with slurm.running() as cluster:

        def start_one() -> str:
            output = cluster.folder / f"slurm-{cluster.sbatch(STAMP, '--time=1')}.out"
            return until(lambda: output.exists() and output.read_text())

        def stop_one(number: int) -> float:
            time.sleep(number * 30 / slurm.GPUS)  # it looks at limits every 30 s
            _, began, gone = lifetime(cluster.folder / f"pipe{number}", lambda line: cluster.sbatch(line, "--time=1"))
            return gone - began - 60 - 2

        def promised() -> int:
            starts = cluster.ask("squeue", "--noheader", "--states=pending", "--format=%S").split()
            return len(starts) - starts.count("N/A")

        yield "start, sbatch", latencies(start_one)
        for clients in (1, CLIENTS):
            yield (
                f"accepted, {clients} at a time",
                rate(lambda: lambda: cluster.sbatch("sleep 3600", "--time=60"), clients),
            )
            cluster.clear()
        for number in range(WAITING + slurm.GPUS):
            cluster.sbatch("sleep 3600", f"--time={minutes(number)}")
        for waited, more in ((10, 10), (60, 50)):
            time.sleep(more)
            yield f"{WAITING} waiting", f"{promised()} have an expected start {waited} s after the last was accepted"
        cluster.clear()
        with ThreadPoolExecutor(slurm.GPUS) as pool:
            late = list(pool.map(stop_one, range(slurm.GPUS)))
        yield "gone after its stop", f"{min(late):.1f} to {max(late):.1f} s"


@contextmanager
def new_site(postgres: Postgres | None) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), postgres, fair_share_percent=100) as site:
        yield site


def starts(site: Site) -> Iterator[tuple[str, str]]:
    """Each has a script to fetch, and no stated time, so it is predicted. The predictor retrains meanwhile."""
    agent = psutil.Process(site.add_host().agent.popen.pid)
    inputs = [{"upload": site.borrower.upload(STAMP.encode()), "path": "job.sh"}]
    (project := site.folder / "project").mkdir()
    (project / "job.sh").write_text(f"#!/bin/sh\n{STAMP}\n")

    def stamp(task_id: str) -> str:
        site.borrower.final(task_id)
        return site.borrower.log(task_id).decode()

    def by_api() -> str:
        return stamp(site.borrower.ok("POST", "tasks/", {"command": ["sh", "job.sh"], "inputs": inputs})["id"])

    def end_the_spare() -> None:
        """As a quiet minute would."""
        for child in agent.children(recursive=True):
            with suppress(psutil.Error):
                if "gputide.agent.supervisor" in child.cmdline():
                    child.kill()

    yield "start, API", latencies(by_api)
    yield "start, API, after idling", latencies(by_api, end_the_spare)
    yield "start, gputide run", latencies(lambda: stamp(site.json("run", "-d", "sh", "job.sh", cwd=project)["id"]))


def stops(site: Site) -> Iterator[tuple[str, str]]:
    def stop_one(number: int) -> float:
        def submit(line: str) -> str:
            asked = {"time_seconds": 1, "grace_seconds": 1, "memory_mib": 256}
            return site.borrower.submit(hosts[number % 2], "", command=["sh", "-c", line], **asked)

        task_id, _, gone = lifetime(shared / str(number), submit)
        return gone - unix(site.borrower.final(task_id)["reserved_until"]) - 1

    with open_folder() as shared, ThreadPoolExecutor(4) as pool:
        hosts = [site.add_host("--share", shared, gpus="2xT4") for _ in range(2)]
        late = list(pool.map(stop_one, range(STOPS)))
    yield (
        "gone after its stop",
        f"median {statistics.median(late):.3f} s, 99th percentile {percentile(late, 0.99):.3f} s",
    )


@contextmanager
def queue(site: Site) -> Iterator[Callable[[], fleet.Caller]]:
    """One host with as many GPUs as Slurm's node, which is lent from a while on, so that every task waits."""
    owner = fleet.Caller(site.port, site.owner.token)
    host = fleet.Host(owner, site.port, "node", slurm.GPUS, "T4")
    window = {"host": host.id, "timezone": "UTC", "start": from_now(1800), "end": from_now(20 * 86400)}
    owner.ok("POST", "/api/v1/windows/", window)
    with fleet.reporting([host]):
        yield lambda: fleet.Caller(site.port, site.borrower.token)


def singles(clients: int) -> Callable[[Site], Iterator[tuple[str, str]]]:
    def measure(site: Site) -> Iterator[tuple[str, str]]:
        def client() -> Callable[[], object]:
            caller, body = connect(), {"command": ["sleep", "3600"], "time_seconds": 3600}
            return lambda: caller.ok("POST", "/api/v1/tasks/", body)

        with queue(site) as connect:
            client()()
            yield f"accepted, {clients} at a time", rate(client, clients)

    return measure


def bulk(site: Site) -> Iterator[tuple[str, str]]:
    bodies = [{"command": ["sleep", "3600"], "time_seconds": 60 * minutes(number)} for number in range(WAITING)]
    with queue(site) as connect:
        caller = connect()
        site.borrower.until(caller.ok("POST", "/api/v1/tasks/", bodies[0])["id"], state="scheduled")
        began = time.monotonic()
        for first in range(0, WAITING, 1000):
            caller.ok("POST", "/api/v1/tasks/bulk/", {"tasks": bodies[first : first + 1000]})
        accepted = time.monotonic()
        until(lambda: not caller.ok("GET", "/api/v1/tasks/?state=pending&limit=1")["results"], 300, every=0.2)
        yield "accepted, in bulk", f"{WAITING / (accepted - began):.0f} a second"
        now = time.monotonic()
        yield (
            f"{WAITING} waiting",
            f"all promised {now - began:.1f} s after the first was sent ({now - accepted:.1f} s after the last reply)",
        )


MEASURES = {"starts": starts, "single": singles(1), "parallel": singles(CLIENTS), "bulk": bulk, "stops": stops}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", default=["slurm", "embedded", "production"])
    parser.add_argument("--measures", nargs="+", default=list(MEASURES), choices=MEASURES)
    options = parser.parse_args()
    if "GPUTIDE_BENCH_ALONE" not in os.environ:
        line = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && GPUTIDE_BENCH_ALONE=1 exec "$@"'
        sys.exit(subprocess.run(["unshare", "--net", "sh", "-c", line, "sh", *sys.orig_argv], check=False).returncode)

    def show(system: str, results: Iterator[tuple[str, str]]) -> None:
        for measure, result in results:
            print(f"{system:12}{measure:26}{result}", flush=True)

    with Postgres(durable=True) as postgres:
        for system in options.systems:
            if system == "slurm":
                show(system, of_slurm())
                continue
            for name in options.measures:
                with new_site(postgres if system == "production" else None) as site:
                    show(system, MEASURES[name](site))


if __name__ == "__main__":
    main()
