"""A large fleet on PostgreSQL: quotes against a full calendar, and pages while its hosts report."""

import argparse
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import django

from benchmarks import fleet, pages
from benchmarks.fleet import percentile
from tests.support.deployment import Browser, Site, from_now
from tests.support.servers import Postgres
from tests.support.waiting import until

# As many hosts and GPUs as in Alibaba's GPU cluster trace of 2023.
HOSTS, GPUS, RESERVATIONS, USERS, QUOTES = 1213, 6212, 50_000, 50, 300
LARGE_HOSTS = (GPUS - 2 * HOSTS) // 6
PAGES = ["", "timeline/", "timeline/rows/", "book/", "tasks/", "hosts/", "dashboard/", "health/"]


def kind_of(number: int) -> tuple[str, int, str]:
    """A host's name, and the count and the model of its GPUs."""
    is_large = (number + 1) * LARGE_HOSTS // HOSTS > number * LARGE_HOSTS // HOSTS
    return f"host-{number:04}", 8 if is_large else 2, list(fleet.MODELS)[number // 2 % len(fleet.MODELS)]


def nightly(first_in_seconds: float) -> dict:
    times = {"start": from_now(first_in_seconds), "end": from_now(first_in_seconds + 13 * 3600)}
    return {"timezone": "UTC", "rrule": "FREQ=DAILY", **times}


def add_hosts(site: Site, token: str, numbers: range) -> list[fleet.Host]:
    def add(number: int) -> fleet.Host:
        host = fleet.Host(owner := fleet.Caller(site.port, token), site.port, *kind_of(number))
        owner.ok("POST", "/api/v1/windows/", {"host": host.id, **nightly(-60)})
        return host

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(add, numbers))


def add_users() -> list[str]:
    """Their tokens. The first is an admin, with a password."""
    from reservations.services.people import accounts, tokens

    users = (accounts.add_user(f"user{n}", admin=not n, password=None if n else pages.PASSWORD) for n in range(USERS))
    return [tokens.make(user, "benchmark")[1] for user in users]


def fill_the_calendar(site: Site, token: str, rng: random.Random) -> None:
    """With the service's own placement, but in one go. The hosts are lent from later on, and never report."""
    from django.db import transaction
    from django.utils import timezone

    import scheduler
    from reservations.models import Gpu, Host, Task, User, Window
    from reservations.services.base import bulk_writes
    from reservations.services.lent_time import fleet_cache
    from reservations.services.planning import bookings, scheduler_requests
    from reservations.services.prediction import estimates

    users, now = list(User.objects.filter(username__startswith="user")), timezone.now()
    first = fleet.Host(owner := fleet.Caller(site.port, token), site.port, *kind_of(0))
    owner.ok("POST", "/api/v1/windows/", {"host": first.id, **nightly(3 * 3600)})
    host, window = Host.objects.values().get(), Window.objects.values().get()
    for name, count, model in map(kind_of, range(1, HOSTS)):
        Host.objects.create(**host | {"id": name, "name": name})
        Window.objects.create(**window | {"id": name, "host_id": name})
        Gpu.objects.bulk_create(
            Gpu(host_id=name, uuid=n, index=n, model=model, memory_mib=fleet.MODELS[model]) for n in range(count)
        )
    plan, hosts = fleet_cache.fleet(now), Host.objects.in_bulk()
    for _ in range(RESERVATIONS // 1000):
        tasks, places = [Task.build(user=rng.choice(users), **task(rng)) for _ in range(1000)], []
        for forecast in estimates.forecasts(tasks, plan):
            booking = scheduler.place(
                scheduler_requests.request(forecast.task, forecast.run_times(), now), plan, now.timestamp()
            )
            plan.book(booking)
            estimates.record(forecast.task, forecast.estimates(booking))
            places.append(bookings.Place(forecast.task, hosts[booking.host], booking))
        with transaction.atomic():
            bulk_writes.insert_tasks(tasks)
            bookings.put([], places, now)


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
    """Every tenth is booked, so that the plan keeps changing."""
    rng, tokens = random.Random(0), add_users()
    fill_the_calendar(site, tokens[0], rng)
    site.borrower.until(site.borrower.ok("POST", "tasks/", task(rng))["id"], state="scheduled")
    time.sleep(30)  # in which the web server reads the plan
    callers, times = [fleet.Caller(site.port, token) for token in tokens], []
    for number in range(QUOTES):
        caller, body, began = rng.choice(callers), task(rng), time.perf_counter()
        assert caller.ok("POST", "/api/v1/quotes/", body)["fits"]
        times.append(1000 * (time.perf_counter() - began))
        if number % 10 == 0:
            caller.ok("POST", "/api/v1/tasks/", body)
    median, high = statistics.median(times), percentile(times, 0.95)
    print(f"Quotes: median {median:.0f} ms, 95th percentile {high:.0f} ms, slowest {max(times):.0f} ms", flush=True)


def settle(delays: list[float], hosts: int) -> None:
    """Until the rush is over in which every host is new and every task starts, or for two minutes."""
    with suppress(AssertionError):
        until(lambda: max(delays[-hosts:]) < 1, 120, every=1)


def reports(site: Site, sizes: list[int]) -> None:
    """Each host waits for news as an agent does, and there is a running task for every two hosts."""
    rng, tokens, hosts = random.Random(0), add_users(), []
    browser = Browser(site)
    browser.submit("/accounts/login/", login="user0", password=pages.PASSWORD)
    for size in sizes:
        more = add_hosts(site, tokens[0], range(len(hosts), size))
        hosts += more
        with fleet.reporting(hosts) as delays, fleet.waiting(hosts, site.port):
            book(site, tokens, len(more) // 2, rng)
            time.sleep(30)
            settle(delays, size)
            delays.clear()
            times = {path: pages.measure(browser, path, None) for path in PAGES}
            time.sleep(20)
            print(f"{size} hosts: 95% of reports are answered within {percentile(delays, 0.95):.2f} s of being due")
        for path, found in times.items():
            print(f"{statistics.median(found):6.0f} {max(found):6.0f} ms  /{path}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quotes", "reports"])
    parser.add_argument("--hosts", type=int, nargs="+", default=[500])
    options = parser.parse_args()
    patience = {"host_offline_seconds": 86400, "host_lost_seconds": 86400}  # for the hosts that are added first
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) as postgres,
        Site(Path(folder), postgres, **patience) as site,
    ):
        os.environ.update(site.env, DJANGO_SETTINGS_MODULE="reservations.config.settings")
        django.setup()
        quotes(site) if options.measure == "quotes" else reports(site, options.hosts)


if __name__ == "__main__":
    main()
