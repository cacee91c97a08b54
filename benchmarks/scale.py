"""A large fleet on PostgreSQL: quotes against a full calendar, and pages while its hosts report."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import fleet, pages
from benchmarks.fleet import percentile
from tests.support.deployment import Browser, Site, from_now
from tests.support.servers import Postgres
from tests.support.waiting import until

# As many hosts and GPUs as in Alibaba's GPU cluster trace of 2023.
HOSTS, GPUS, RESERVATIONS, USERS, QUOTES = 1213, 6212, 50_000, 50, 300
LARGE_HOSTS = (GPUS - 2 * HOSTS) // 6
PAGES = ["", "timeline/", "timeline/rows/", "book/", "tasks/", "hosts/", "dashboard/", "health/"]


def add_hosts(site: Site, token: str, numbers: range, lent_from: float) -> list[fleet.Host]:
    def add(number: int) -> fleet.Host:
        owner, models = fleet.Caller(site.port, token), list(fleet.MODELS)
        is_large = (number + 1) * LARGE_HOSTS // HOSTS > number * LARGE_HOSTS // HOSTS
        host = fleet.Host(
            owner, site.port, f"host-{number:04}", 8 if is_large else 2, models[number // 2 % len(models)]
        )
        window = {"timezone": "UTC", "start": from_now(lent_from), "end": from_now(lent_from + 13 * 3600)}
        owner.ok("POST", "/api/v1/windows/", {"host": host.id, "rrule": "FREQ=DAILY", **window})
        return host

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(add, numbers))


def add_users(site: Site) -> list[str]:
    """Their tokens. The first is an admin, with a password."""
    code = (
        "from reservations.services import accounts, tokens\n"
        f"for n in range({USERS}):\n"
        f"    user = accounts.add_user(f'user{{n}}', admin=not n, password=None if n else {pages.PASSWORD!r})\n"
        "    print(tokens.make(user, 'benchmark')[1])"
    )
    shell = [sys.executable, "-m", "django", "shell", "-v0", "--settings=reservations.config.settings", "-c", code]
    return subprocess.run(shell, env=site.env, check=True, capture_output=True, text=True).stdout.split()


def task(rng: random.Random) -> dict:
    gpus = rng.choice([1, 1, 1, 1, 2, 2, 4, 8])
    return {"command": ["python", "train.py"], "gpus": gpus, "cpus": 4 * gpus, "time_seconds": rng.randint(1, 6) * 3600}


def book(site: Site, tokens: list[str], count: int, rng: random.Random) -> None:
    callers = [fleet.Caller(site.port, token) for token in tokens]
    for caller in callers:
        caller.ok("POST", "/api/v1/tasks/bulk/", {"tasks": [task(rng) for _ in range(count // len(callers))]})
    for caller in callers:
        until(
            lambda caller=caller: not caller.ok("GET", "/api/v1/tasks/?state=pending&limit=1")["results"], 900, every=2
        )


def quotes(site: Site) -> None:
    """Every tenth is booked, so that the plan keeps changing. The hosts are lent from later on, and do not report."""
    rng, tokens = random.Random(0), add_users(site)
    add_hosts(site, tokens[0], range(HOSTS), lent_from=3 * 3600)
    began = time.monotonic()
    book(site, tokens, RESERVATIONS, rng)
    print(f"{RESERVATIONS:,} tasks were accepted and promised in {time.monotonic() - began:.0f} s.", flush=True)
    callers, times = [fleet.Caller(site.port, token) for token in tokens], []
    for number in range(QUOTES):
        caller, body, began = rng.choice(callers), task(rng), time.perf_counter()
        assert caller.ok("POST", "/api/v1/quotes/", body)["fits"]
        times.append(1000 * (time.perf_counter() - began))
        if number % 10 == 0:
            caller.ok("POST", "/api/v1/tasks/", body)
    median, high = statistics.median(times), percentile(times, 0.95)
    print(f"Quotes: median {median:.0f} ms, 95th percentile {high:.0f} ms, slowest {max(times):.0f} ms", flush=True)


def reports(site: Site, sizes: list[int]) -> None:
    """Each host waits for news as an agent does, and there is a running task for every two hosts."""
    rng, tokens, hosts = random.Random(0), add_users(site), []
    browser = Browser(site)
    browser.submit("/accounts/login/", login="user0", password=pages.PASSWORD)
    for size in sizes:
        more = add_hosts(site, tokens[0], range(len(hosts), size), lent_from=-60)
        hosts += more
        with fleet.reporting(hosts) as delays, fleet.waiting(hosts, site.port):
            book(site, tokens, len(more) // 2, rng)
            time.sleep(40)
            delays.clear()
            times = {path: pages.measure(browser, path, None) for path in PAGES}
            time.sleep(20)
            print(f"{size} hosts: 95% of reports are answered within {percentile(delays, 0.95):.2f} s of being due")
        for path, found in times.items():
            print(f"{statistics.median(found):6.0f} {max(found):6.0f} ms  /{path}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quotes", "reports"])
    parser.add_argument("--hosts", type=int, nargs="+", default=[500, 1000])
    options = parser.parse_args()
    patience = {"host_offline_seconds": 86400, "host_lost_seconds": 86400}  # for the hosts that are added first
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) as postgres,
        Site(Path(folder), postgres, **patience) as site,
    ):
        quotes(site) if options.measure == "quotes" else reports(site, options.hosts)


if __name__ == "__main__":
    main()
