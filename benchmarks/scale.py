"""Measure a large fleet on PostgreSQL: quotes against a full calendar, and pages while the hosts report."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import pages
from benchmarks.api_client import ApiClient
from benchmarks.fake_hosts import GPU_MODELS, MEMORY_MIB_BY_MODEL, FakeHost, keep_long_polling, keep_reporting
from benchmarks.measuring import percentile
from gputide.core.units import DAY, HOUR, MINUTE
from tests.support.deployment import Process, Site, from_now
from tests.support.servers import Postgres, free_port, is_listening
from tests.support.waiting import until

# The fleet has as many hosts and GPUs as Alibaba's GPU cluster trace of 2023.
HOST_COUNT = 1213
GPU_COUNT = 6212
GPUS_PER_SMALL_HOST = 2
GPUS_PER_LARGE_HOST = 8
LARGE_HOST_COUNT = (GPU_COUNT - GPUS_PER_SMALL_HOST * HOST_COUNT) // (GPUS_PER_LARGE_HOST - GPUS_PER_SMALL_HOST)
LENT_SECONDS_PER_DAY = 13 * HOUR

USER_COUNT = 50
RESERVATION_COUNT = 50_000
RESERVATIONS_PER_BATCH = 1000
QUOTE_COUNT = 300
QUOTES_PER_BOOKING = 10
PAGE_PATHS = ["", "timeline/", "timeline/rows/", "book/", "tasks/", "hosts/", "dashboard/", "health/"]

PLANNING_TIMEOUT_SECONDS = 15 * MINUTE
PLAN_LOADING_SECONDS = 30
MIN_RUSH_SECONDS = 30
MAX_FURTHER_RUSH_SECONDS = 2 * MINUTE
CALM_DELAY_SECONDS = 1
REPORTING_SECONDS_AFTER_PAGES = 20


class HostSpec(NamedTuple):
    name: str
    gpu_count: int
    gpu_model: str


def host_spec(number: int) -> HostSpec:
    """Describe a host of the fleet. The large hosts are spread evenly among the small ones."""
    large_hosts_before = number * LARGE_HOST_COUNT // HOST_COUNT
    large_hosts_so_far = (number + 1) * LARGE_HOST_COUNT // HOST_COUNT
    is_large = large_hosts_so_far > large_hosts_before
    return HostSpec(
        name=f"host-{number:04}",
        gpu_count=GPUS_PER_LARGE_HOST if is_large else GPUS_PER_SMALL_HOST,
        gpu_model=GPU_MODELS[number // 2 % len(GPU_MODELS)],
    )


def add_host(site: Site, owner_token: str, number: int, *, lent_in_seconds: float) -> FakeHost:
    """Add a host through the API, with a daily window that first opens so many seconds from now."""
    owner = ApiClient(site.port, owner_token)
    spec = host_spec(number)
    host = FakeHost(owner, site.port, spec.name, gpu_count=spec.gpu_count, gpu_model=spec.gpu_model)
    window = {
        "host": host.id,
        "timezone": "UTC",
        "rrule": "FREQ=DAILY",
        "start": from_now(lent_in_seconds),
        "end": from_now(lent_in_seconds + LENT_SECONDS_PER_DAY),
    }
    owner.call("POST", "/api/v1/windows/", window)
    return host


def add_lent_hosts(site: Site, owner_token: str, numbers: range) -> list[FakeHost]:
    """Add hosts whose windows are open already."""
    with ThreadPoolExecutor(max_workers=2) as pool:
        futures = [pool.submit(add_host, site, owner_token, number, lent_in_seconds=-MINUTE) for number in numbers]
        return [future.result() for future in futures]


def add_users() -> list[str]:
    """Add the users, and return their tokens. The first user is an admin, and the only one with a password."""
    from reservations.services.people import accounts, tokens

    user_tokens = []
    for number in range(USER_COUNT):
        is_admin = number == 0
        user = accounts.add_user(f"user{number}", admin=is_admin, password=pages.PASSWORD if is_admin else None)
        _, token = tokens.make(user, "benchmark")
        user_tokens.append(token)
    return user_tokens


def draw_task_body(rng: random.Random) -> dict:
    gpus = rng.choice([1, 1, 1, 1, 2, 2, 4, 8])
    hours = rng.randint(1, 6)
    return {"command": ["python", "train.py"], "gpus": gpus, "cpus": 4 * gpus, "time_seconds": hours * HOUR}


def add_silent_fleet(site: Site, owner_token: str) -> None:
    """Add one host through the API, and the others as copies of its rows.

    These hosts do not keep reporting. They are lent only from a few hours on, so no task is due on them.
    """
    from reservations.models import Gpu, Host, Window

    add_host(site, owner_token, 0, lent_in_seconds=3 * HOUR)
    host_fields = Host.objects.values().get()
    window_fields = Window.objects.values().get()
    for number in range(1, HOST_COUNT):
        name, gpu_count, model = host_spec(number)
        Host.objects.create(**host_fields | {"id": name, "name": name})
        Window.objects.create(**window_fields | {"id": name, "host_id": name})
        Gpu.objects.bulk_create(
            Gpu(host_id=name, uuid=str(index), index=index, model=model, memory_mib=MEMORY_MIB_BY_MODEL[model])
            for index in range(gpu_count)
        )


def fill_calendars(rng: random.Random) -> None:
    """Book tasks with the service's own placement, but in this process and in large batches, which is quicker."""
    from django.db import transaction
    from django.utils import timezone

    import scheduler
    from reservations.models import Host, Task, User
    from reservations.services.base import bulk_writes
    from reservations.services.lent_time import fleet_cache
    from reservations.services.planning import bookings, scheduler_requests
    from reservations.services.prediction import estimates

    now = timezone.now()
    users = list(User.objects.filter(username__startswith="user"))
    fleet = fleet_cache.fleet(now)
    hosts_by_id = Host.objects.in_bulk()
    for _ in range(RESERVATION_COUNT // RESERVATIONS_PER_BATCH):
        tasks = [Task.build(user=rng.choice(users), **draw_task_body(rng)) for _ in range(RESERVATIONS_PER_BATCH)]
        places = []
        for forecast in estimates.forecasts(tasks, fleet):
            request = scheduler_requests.request(forecast.task, forecast.run_times(), now)
            booking = scheduler.place(request, fleet, now.timestamp())
            assert booking, "The fleet is full."
            fleet.book(booking)
            estimates.record(forecast.task, forecast.estimates(booking))
            places.append(bookings.Place(forecast.task, hosts_by_id[booking.host], booking))
        with transaction.atomic():
            bulk_writes.insert_tasks(tasks)
            bookings.store_places([], places, now)


def measure_quotes(site: Site) -> None:
    """Time quotes against full calendars. Some of the quoted tasks are booked, so that the plan keeps changing."""
    rng = random.Random(0)
    tokens = add_users()
    add_silent_fleet(site, owner_token=tokens[0])
    fill_calendars(rng)
    first_task = site.borrower.ok("POST", "tasks/", draw_task_body(rng))
    site.borrower.until(first_task["id"], state="scheduled")
    time.sleep(PLAN_LOADING_SECONDS)  # The web server reads the plan meanwhile.

    clients = [ApiClient(site.port, token) for token in tokens]
    times_ms = []
    for number in range(QUOTE_COUNT):
        client = rng.choice(clients)
        body = draw_task_body(rng)
        began = time.perf_counter()
        quote = client.call("POST", "/api/v1/quotes/", body)
        times_ms.append(1000 * (time.perf_counter() - began))
        assert quote["fits"]
        if number % QUOTES_PER_BOOKING == 0:
            client.call("POST", "/api/v1/tasks/", body)

    median_ms = statistics.median(times_ms)
    p95_ms = percentile(times_ms, 0.95)
    slowest_ms = max(times_ms)
    print(
        f"Quotes: median {median_ms:.0f} ms, 95th percentile {p95_ms:.0f} ms, slowest {slowest_ms:.0f} ms", flush=True
    )


def book_tasks(site: Site, tokens: list[str], task_count: int, rng: random.Random) -> None:
    """Submit an equal share of the tasks for each user, and wait until all are planned."""
    clients = [ApiClient(site.port, token) for token in tokens]
    for client in clients:
        bodies = [draw_task_body(rng) for _ in range(task_count // len(clients))]
        client.call("POST", "/api/v1/tasks/bulk/", {"tasks": bodies})
    for client in clients:
        client.wait_until_tasks_are_planned(PLANNING_TIMEOUT_SECONDS, poll_seconds=2)


def wait_out_first_rush(report_delays: list[float], host_count: int) -> None:
    """Wait until the rush is over in which every host is new and every task starts. Give up if it lasts too long."""

    def latest_reports_were_prompt() -> bool:
        return max(report_delays[-host_count:]) < CALM_DELAY_SECONDS

    time.sleep(MIN_RUSH_SECONDS)
    with suppress(AssertionError):
        until(latest_reports_were_prompt, MAX_FURTHER_RUSH_SECONDS, every=1)


@contextmanager
def second_web_server(site: Site) -> Iterator[int]:
    """Start another web server, as the production deployment has, and yield its port."""
    port = free_port()
    server = Process([*site.program, "server", "--port", str(port)], site.env, site.folder / "second-server.log")
    try:
        server.until(lambda: is_listening(port))
        yield port
    finally:
        server.kill()


def measure_reports(site: Site, second_port: int, host_counts: list[int]) -> None:
    """Grow the fleet to each size in turn, and time the hosts' reports and the pages.

    Each host keeps a long poll open as an agent does, and there is a running task for every two hosts. Every second
    host talks to the second web server.
    """
    rng = random.Random(0)
    tokens = add_users()
    browser = pages.sign_in(site, "user0")
    hosts: list[FakeHost] = []
    for host_count in host_counts:
        new_hosts = add_lent_hosts(site, owner_token=tokens[0], numbers=range(len(hosts), host_count))
        for host in new_hosts[::2]:
            host.switch_to_port(second_port)
        hosts += new_hosts
        with keep_reporting(hosts) as report_delays, keep_long_polling(hosts):
            book_tasks(site, tokens, task_count=len(new_hosts) // 2, rng=rng)
            wait_out_first_rush(report_delays, host_count)
            report_delays.clear()
            times_by_path = {path: pages.time_page(browser, path) for path in PAGE_PATHS}
            time.sleep(REPORTING_SECONDS_AFTER_PAGES)
            p95_seconds = percentile(report_delays, 0.95)
            print(f"{host_count} hosts: 95% of reports are answered within {p95_seconds:.2f} s of being due")
        for path, times_ms in times_by_path.items():
            print(f"{statistics.median(times_ms):6.0f} {max(times_ms):6.0f} ms  /{path}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quotes", "reports"])
    parser.add_argument("--hosts", type=int, nargs="+", default=[500, 1000])
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) as postgres,
        # The first hosts are silent while the others are added, and must not count as offline or lost.
        Site(Path(folder), postgres, host_offline_seconds=DAY, host_lost_seconds=DAY) as site,
    ):
        pages.set_up_django(site)
        if options.measure == "quotes":
            measure_quotes(site)
        else:
            with second_web_server(site) as second_port:
                measure_reports(site, second_port, options.hosts)


if __name__ == "__main__":
    main()
