"""Measure how long each page takes to answer over HTTP on a site with a month of heavy use, while its hosts report."""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import django

from benchmarks.api_client import ApiClient
from benchmarks.fake_hosts import GPU_MODELS, FakeHost, keep_reporting
from gputide.core.spans import Span
from gputide.core.units import DAY, HOUR
from tests.support.deployment import Browser, Site, from_now
from tests.support.servers import Postgres
from tests.support.waiting import until

HOST_COUNT = 63
HOSTS_WITH_A_PAST = 25
GPUS_PER_HOST = 8
# Tasks of this usual length fill a month on the hosts that have a past with about 100,000 tasks.
USUAL_TASK_SECONDS = 5400
UNFINISHED_TASK_COUNT = 600
# The pages are measured once more tasks than this are running.
RUNNING_TASK_THRESHOLD = 20
PLANNING_TIMEOUT_SECONDS = 600
POLL_SECONDS = 5
# PostgreSQL needs a while to gather statistics on tables that have just been restored.
ANALYSIS_SECONDS = 60
REQUESTS_PER_PAGE = 15
ADMIN_NAME = "root"
PASSWORD = "a long passphrase"

ALWAYS_LENT = {
    "timezone": "UTC",
    "start": "2025-01-06T00:00",
    "end": "2025-01-07T00:00",
    "rrule": "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR,SA,SU",
}


def set_up_django(site: Site) -> None:
    """Let this process use the site's database. Models and services can be imported only afterwards."""
    os.environ.update(site.env, DJANGO_SETTINGS_MODULE="reservations.config.settings")
    django.setup()


def add_hosts(site: Site, owner: ApiClient) -> list[FakeHost]:
    hosts = []
    for number in range(HOST_COUNT):
        model = GPU_MODELS[number % len(GPU_MODELS)]
        hosts.append(FakeHost(owner, site.port, f"host-{number:02}", gpu_count=GPUS_PER_HOST, gpu_model=model))
    for host in hosts:
        owner.call("POST", "/api/v1/windows/", {"host": host.id, **ALWAYS_LENT})
    return hosts


def set_admin_password() -> None:
    from reservations.models import User

    admin = User.objects.get(username=ADMIN_NAME)
    admin.set_password(PASSWORD)
    admin.save()


def add_past_month() -> None:
    """Generate a month of tasks, and as much telemetry as a real site keeps."""
    from reservations.demo import past, readings
    from reservations.models import Gpu, Host, MeanSample, Sample, User

    hosts = list(Host.objects.order_by("name")[:HOSTS_WITH_A_PAST])
    end = min(host.created_at for host in hosts).timestamp() - HOUR
    month = Span(end - 30 * DAY, end)
    # The admin, who views the pages, is listed twice beside the two other users, and so gets half of the tasks.
    users = [User.objects.get(username=ADMIN_NAME), *User.objects.all()]
    generated_runs = past.generate(hosts, users, month, USUAL_TASK_SECONDS)

    first_gpu, *other_gpus = Gpu.objects.filter(host__in=hosts)
    readings.generate([first_gpu], generated_runs, month, for_whole_retention=True)
    last_ended_at = generated_runs[-1].task.closed_at
    copy_telemetry(first_gpu.pk, [gpu.pk for gpu in other_gpus], before=last_ended_at)

    sample_count = Sample.objects.count()
    mean_count = MeanSample.objects.count()
    print(f"{len(generated_runs):,} past tasks, {sample_count:,} samples and {mean_count:,} means")


def copy_telemetry(source_gpu_id: int, target_gpu_ids: Sequence[int], *, before: datetime) -> None:
    """Copy one GPU's telemetry to others inside the database, which is far faster than generating it for each."""
    from django.db import connection

    from reservations.models import Gpu, MeanSample, Sample

    columns_by_table = {
        Sample._meta.db_table: ", ".join(["at", *Sample.READINGS]),
        MeanSample._meta.db_table: ", ".join(["at", "seconds", *Sample.READINGS]),
    }
    placeholders = ", ".join("%s" for _ in target_gpu_ids)
    parameters = [source_gpu_id, connection.ops.adapt_datetimefield_value(before), *target_gpu_ids]
    with connection.cursor() as cursor:
        for table, columns in columns_by_table.items():
            cursor.execute(
                f"INSERT INTO {table} (gpu_id, {columns}) SELECT other.id, {columns} "
                f"FROM {table}, (SELECT id FROM {Gpu._meta.db_table}) other "
                f"WHERE gpu_id = %s AND at < %s AND other.id IN ({placeholders}) ORDER BY at",
                parameters,
            )


def add_unfinished_tasks(site: Site, admin: ApiClient) -> None:
    """Submit tasks for the admin and for a borrower, and wait until some run and the rest are planned."""
    rng = random.Random(0)
    borrower = ApiClient(site.port, site.borrower.token)
    for client in (admin, borrower):
        tasks = [
            {"command": ["true"], "gpus": rng.choice([1, 1, 2, 4]), "time_seconds": rng.randint(2, 12) * HOUR}
            for _ in range(UNFINISHED_TASK_COUNT // 2)
        ]
        client.call("POST", "/api/v1/tasks/bulk/", {"tasks": tasks})
    admin.call("PATCH", "/api/v1/quotas/everyone/", {"weekly_gpu_seconds": 10**9, "storage_bytes": 2**40})

    def enough_are_running() -> bool:
        running_tasks = admin.call("GET", "/api/v1/tasks/?state=running")["results"]
        return len(running_tasks) > RUNNING_TASK_THRESHOLD

    until(enough_are_running, PLANNING_TIMEOUT_SECONDS, every=POLL_SECONDS)
    admin.wait_until_tasks_are_planned(PLANNING_TIMEOUT_SECONDS, poll_seconds=POLL_SECONDS)


def find_task_id(admin: ApiClient, state: str) -> str:
    tasks = admin.call("GET", f"/api/v1/tasks/?state={state}&limit=1")["results"]
    return tasks[0]["id"]


def list_pages(admin: ApiClient, host: FakeHost) -> dict[str, dict | None]:
    """Return the path of each page to measure, with the form to post to it, or None for a page that is fetched."""
    completed_id = find_task_id(admin, "completed")
    running_id = find_task_id(admin, "running")
    gpus = admin.call("GET", f"/api/v1/hosts/{host.id}/")["gpus"]
    gpu_uuids = [gpu["uuid"] for gpu in gpus]
    minute_length = len("2025-01-06T00:00")
    slot_start = from_now(HOUR)[:minute_length]
    slot_end = from_now(2 * HOUR)[:minute_length]
    lending_form = {"hours": "Mon-Fri 19:00-08:00", "timezone": "UTC", "gpu_uuids": gpu_uuids}
    return {
        "": None,
        "timeline/": None,
        "timeline/rows/": None,
        "timeline/rows/?days=7": None,
        "book/": None,
        "notices/": None,
        "hosts/": None,
        "account/": None,
        "tasks/": None,
        "tasks/?q=no-such-word": None,
        "tasks/?state=cancelled": None,
        "tasks/?page=500": None,
        f"tasks/{running_id}/": None,
        f"tasks/{completed_id}/": None,
        f"tasks/{completed_id}/telemetry/": None,
        f"tasks/{completed_id}/results/": None,
        "dashboard/": None,
        "dashboard/?days=30": None,
        "health/": None,
        "predictor/": None,
        "people/": None,
        "people/1/": None,
        "audit/": None,
        "teams/": None,
        "quotas/": None,
        "templates/": None,
        f"hosts/{host.id}/": None,
        f"hosts/{host.id}/settings/": None,
        f"hosts/{host.id}/agent/": None,
        f"hosts/{host.id}/lending/": None,
        f"hosts/{host.id}/reclaim/": None,
        f"hosts/{host.id}/telemetry/?span=hour": None,
        f"hosts/{host.id}/telemetry/?span=day": None,
        f"hosts/{host.id}/telemetry/?span=week": None,
        f"hosts/{host.id}/telemetry/?span=month": None,
        "book/quote/": {"command": "python train.py --epochs 900", "gpus": 2},
        f"hosts/{host.id}/lending/?preview": lending_form,
        f"timeline/slot/?host={host.id}&gpus=1&start={slot_start}&end={slot_end}": None,
    }


def sign_in(site: Site, username: str) -> Browser:
    browser = Browser(site)
    browser.submit("/accounts/login/", login=username, password=PASSWORD)
    return browser


def time_page(browser: Browser, path: str, form: dict | None = None) -> list[float]:
    """Request a page repeatedly, and return the milliseconds that each reply took."""
    method = "POST" if form else "GET"
    headers = {"X-CSRFToken": browser.cookies["csrftoken"]}
    times_ms = []
    for _ in range(REQUESTS_PER_PAGE):
        began = time.perf_counter()
        reply = browser.request(method, f"/{path}", data=form, headers=headers)
        reply.raise_for_status()
        times_ms.append(1000 * (time.perf_counter() - began))
    return times_ms


def print_page_times(site: Site, admin_token: str, host: FakeHost) -> None:
    browser = sign_in(site, ADMIN_NAME)
    admin = ApiClient(site.port, admin_token)
    print("median  slowest, in ms")
    for path, form in list_pages(admin, host).items():
        times_ms = time_page(browser, path, form)
        print(f"{statistics.median(times_ms):6.0f} {max(times_ms):8.0f}  /{path}", flush=True)


def time_admin_command(site: Site, *arguments: str) -> None:
    began = time.monotonic()
    output = site.admin(*arguments).strip()
    print(f"{output} ({time.monotonic() - began:.0f} s)")


def measure_embedded(site: Site, admin_token: str) -> list[FakeHost]:
    """Fill a new embedded site, measure its pages, and return its hosts."""
    admin = ApiClient(site.port, admin_token)
    hosts = add_hosts(site, admin)

    site.server.kill()
    set_up_django(site)
    set_admin_password()
    add_past_month()
    site.server.start()
    site.await_server()

    with keep_reporting(hosts):
        add_unfinished_tasks(site, admin)
        print("Embedded")
        print_page_times(site, admin_token, hosts[0])
    return hosts


def measure_on_postgres(folder: Path, backup: Path, admin_token: str, hosts: list[FakeHost]) -> None:
    """Restore the embedded site's backup into PostgreSQL, and measure the same pages there."""
    with Postgres(durable=True) as postgres:
        site = Site(folder, postgres, database_url=postgres.new_database())
        time_admin_command(site, "restore", str(backup))
        # A site adds two users when it starts, and the restored database has the usual names already.
        site.people = ("new-owner", "new-borrower")
        for host in hosts:
            host.switch_to_port(site.port)
        with site, keep_reporting(hosts):
            time.sleep(ANALYSIS_SECONDS)
            print("PostgreSQL, Redis and a worker")
            print_page_times(site, admin_token, hosts[0])


def main() -> None:
    """Measure the same site twice. In between, it is moved to PostgreSQL as an operator would move it."""
    with tempfile.TemporaryDirectory() as embedded_folder, tempfile.TemporaryDirectory() as postgres_folder:
        with Site(Path(embedded_folder)) as site:
            admin_token = site.add_user(ADMIN_NAME, "--admin").token
            hosts = measure_embedded(site, admin_token)
        backup = Path(postgres_folder, "backup")
        time_admin_command(site, "backup", str(backup))
        measure_on_postgres(Path(postgres_folder), backup, admin_token, hosts)


if __name__ == "__main__":
    main()
