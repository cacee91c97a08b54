"""How long each page takes to answer over HTTP on a site with a month of heavy use, while its hosts report."""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import django

from benchmarks import fleet
from tests.support.deployment import Browser, Site, from_now
from tests.support.servers import Postgres
from tests.support.waiting import until

HOSTS, HOSTS_WITH_A_PAST, GPUS_A_HOST = 63, 25, 8
USUAL_SECONDS = 5400  # which fills that many GPUs' month with about 100,000 tasks
UNENDED_TASKS, REPEATS = 600, 15
PASSWORD = "a long passphrase"


def add_hosts(site: Site, owner: fleet.Caller) -> list[fleet.Host]:
    models = list(fleet.MODELS)
    hosts = [fleet.Host(owner, site.port, f"host-{n:02}", GPUS_A_HOST, models[n % len(models)]) for n in range(HOSTS)]
    for host in hosts:
        days = {
            "start": "2025-01-06T00:00",
            "end": "2025-01-07T00:00",
            "rrule": "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR,SA,SU",
        }
        owner.ok("POST", "/api/v1/windows/", {"host": host.id, "timezone": "UTC", **days})
    return hosts


def add_a_past(site: Site) -> None:
    """Half of the tasks are the viewer's. The telemetry is one GPU's, as much as is kept, copied to the others."""
    os.environ.update(site.env, DJANGO_SETTINGS_MODULE="reservations.config.settings")
    django.setup()
    from django.db import connection

    from gputide.core.spans import Span
    from reservations.demo import past, readings
    from reservations.models import Gpu, Host, MeanSample, Sample, User

    viewer = User.objects.get(username="root")
    viewer.set_password(PASSWORD)
    viewer.save()
    hosts = list(Host.objects.order_by("name")[:HOSTS_WITH_A_PAST])
    end = min(host.created_at for host in hosts).timestamp() - 3600
    month = Span(end - 30 * 86400, end)
    uses = past.make_up(hosts, [viewer, *User.objects.all()], month, USUAL_SECONDS)
    first, *others = Gpu.objects.filter(host__in=hosts)
    readings.make_up([first], uses, month, as_kept=True)
    with connection.cursor() as cursor:
        for model, more in ((Sample, ["at"]), (MeanSample, ["at", "seconds"])):
            table, columns = model._meta.db_table, ", ".join([*more, *Sample.READINGS])
            cursor.execute(
                f"INSERT INTO {table} (gpu_id, {columns}) SELECT other.id, {columns} "
                f"FROM {table}, (SELECT id FROM {Gpu._meta.db_table}) other "
                f"WHERE gpu_id = %s AND at < %s AND other.id IN ({', '.join(['%s'] * len(others))}) ORDER BY at",
                [first.pk, connection.ops.adapt_datetimefield_value(uses[-1].task.closed_at), *(g.pk for g in others)],
            )
    print(f"{len(uses):,} past tasks, {Sample.objects.count():,} samples and {MeanSample.objects.count():,} means")


def add_plans(site: Site, viewer: fleet.Caller) -> None:
    rng = random.Random(0)
    for caller in (viewer, fleet.Caller(site.port, site.borrower.token)):
        tasks = [
            {"command": ["true"], "gpus": rng.choice([1, 1, 2, 4]), "time_seconds": rng.randint(2, 12) * 3600}
            for _ in range(UNENDED_TASKS // 2)
        ]
        caller.ok("POST", "/api/v1/tasks/bulk/", {"tasks": tasks})
    viewer.ok("PATCH", "/api/v1/quotas/everyone/", {"weekly_gpu_seconds": 10**9, "storage_bytes": 2**40})
    until(lambda: len(viewer.ok("GET", "/api/v1/tasks/?state=running")["results"]) > 20, 600, every=5)
    until(lambda: not viewer.ok("GET", "/api/v1/tasks/?state=pending")["results"], 600, every=5)


def requests(viewer: fleet.Caller, host: fleet.Host) -> dict[str, dict | None]:
    """Addresses, with a form for those that are posted to."""
    task = viewer.ok("GET", "/api/v1/tasks/?state=completed&limit=1")["results"][0]["id"]
    running = viewer.ok("GET", "/api/v1/tasks/?state=running&limit=1")["results"][0]["id"]
    gpus = [gpu["uuid"] for gpu in viewer.ok("GET", f"/api/v1/hosts/{host.id}/")["gpus"]]
    pages = ["", "timeline/", "timeline/rows/", "timeline/rows/?days=7", "book/", "notices/", "hosts/", "account/"]
    pages += ["tasks/", "tasks/?q=no-such-word", "tasks/?state=cancelled", "tasks/?page=500", f"tasks/{running}/"]
    pages += [f"tasks/{task}/{part}" for part in ("", "telemetry/", "results/")]
    pages += ["dashboard/", "dashboard/?days=30", "health/", "predictor/", "people/", "people/1/", "audit/"]
    pages += ["teams/", "quotas/", "templates/"]
    pages += [f"hosts/{host.id}/{part}" for part in ("", "settings/", "agent/", "lending/", "reclaim/")]
    pages += [f"hosts/{host.id}/telemetry/?span={span}" for span in ("hour", "day", "week", "month")]
    return dict.fromkeys(pages) | {
        "book/quote/": {"command": "python train.py --epochs 900", "gpus": 2},
        f"hosts/{host.id}/lending/?preview": {"hours": "Mon-Fri 19:00-08:00", "timezone": "UTC", "gpu_uuids": gpus},
        f"timeline/slot/?host={host.id}&gpus=1&start={from_now(3600)[:16]}&end={from_now(7200)[:16]}": None,
    }


def measure(browser: Browser, path: str, form: dict | None) -> list[float]:
    times, headers = [], {"X-CSRFToken": browser.cookies["csrftoken"]}
    for _ in range(REPEATS):
        began = time.perf_counter()
        browser.request("POST" if form else "GET", f"/{path}", data=form, headers=headers).raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return times


def report(site: Site, token: str, hosts: list[fleet.Host]) -> None:
    browser = Browser(site)
    browser.submit("/accounts/login/", login="root", password=PASSWORD)
    print("median  slowest, in ms")
    for path, form in requests(fleet.Caller(site.port, token), hosts[0]).items():
        times = measure(browser, path, form)
        print(f"{statistics.median(times):6.0f} {max(times):8.0f}  /{path}", flush=True)


def main() -> None:
    """The same site twice: it is moved to PostgreSQL as an operator would move it."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        with Site(Path(first)) as site:
            viewer = fleet.Caller(site.port, token := site.add_user("root", "--admin").token)
            hosts = add_hosts(site, viewer)
            site.server.kill()
            add_a_past(site)
            site.server.start()
            site.await_server()
            with fleet.reporting(hosts):
                add_plans(site, viewer)
                print("Embedded")
                report(site, token, hosts)
        print(timed(site, "backup", backup := f"{second}/backup"))
        with Postgres(durable=True) as postgres:
            site = Site(Path(second), postgres, database_url=postgres.new_database())
            print(timed(site, "restore", backup))
            site.people = "new-owner", "new-borrower"
            for host in hosts:
                host.move_to(site.port)
            with site, fleet.reporting(hosts):
                time.sleep(60)  # in which PostgreSQL looks at its new tables
                print("PostgreSQL, Redis and a worker")
                report(site, token, hosts)


def timed(site: Site, *arguments: str) -> str:
    began = time.monotonic()
    return f"{site.admin(*arguments).strip()} ({time.monotonic() - began:.0f} s)"


if __name__ == "__main__":
    main()
