"""The pages on which owners see and manage their hosts."""

import csv
from datetime import date

import pytest
from django.utils import timezone

from gputide.core.units import HOUR
from reservations.models import Host
from reservations.services.accounting import daily_totals
from reservations.services.periodic import cleanup
from tests.reservations.cast import Machine

SETTINGS = {"name": "lab", "turnover_seconds": 10, "no_show_seconds": "30m"}


def test_the_self_test_that_is_shown_is_the_one_that_was_asked_for(lab, owner):
    client = owner.browser()
    path = f"/hosts/{lab.id}/agent/"
    assert lab.beat().self_test is None

    client.post(path)
    requested_number = lab.beat().self_test
    findings = [{"subject": "disk", "ok": False, "detail": "3 MB free"}]

    lab.report["self_test"] = {"number": requested_number - 1, "findings": findings}
    assert lab.beat().self_test is not None
    assert "3 MB free" not in client.get(path).text

    lab.report["self_test"] = {"number": requested_number, "findings": findings}
    assert lab.beat().self_test is None
    assert "3 MB free" in client.get(path).text


def test_a_join_command_is_shown_once(world, owner):
    client = owner.browser()
    token = client.post("/hosts/add/", {"name": "new"}, follow=True).context["join_token"]
    assert token not in client.get(f"/hosts/{Host.objects.get().pk}/agent/").text
    assert 'value="new"' in client.post("/hosts/add/", {"name": "new"}).text


def test_settings_say_what_is_offered_and_to_whom(lab, owner, admin, bo):
    admin.create_team("vision", bo)
    client = owner.browser()
    path = f"/hosts/{lab.id}/settings/"
    form = SETTINGS | {"cpus": 4, "memory_mib": "8G", "is_restricted": "on", "lent_to": "vision", "holds": "on"}
    assert "more than a username" in client.post(path, form | {"accounts": "bo = b smith"}).text

    client.post(path, form | {"accounts": "bo = bsmith\r\nolga"})
    host = lab.get()
    assert host["cpus"] == 4
    assert host["memory_mib"] == 8192
    assert host["lent_to"] == ["vision"]
    assert host["accounts"] == {"bo": "bsmith", "olga": "olga"}

    client.post(path, SETTINGS | {"accounts": "olga"})
    host = lab.get()
    assert host["cpus"] == 16
    assert host["memory_mib"] == 65536
    assert host["lent_to"] is None
    assert host["accounts"] == {"olga": "olga"}


def test_the_dashboard_says_what_each_gpu_is_doing(world, bo, owner):
    lab = world.machine(models=["T4"] * 5, lend=False)
    lab.lend(gpu_uuids=[gpu["uuid"] for gpu in lab.gpus[:4]])
    lab.gpus[2]["in_use"] = True
    lab.gpus[3]["fault"] = "It has fallen off the bus."
    lab.beat()
    lab.start(bo.book())

    def dashboard():
        page = owner.browser().get("/dashboard/").context
        (gpu_states,) = dict(page["hosts"]).values()
        titles = [state.title for state in gpu_states]
        alerts = [text for _, text in page["alerts"]]
        return titles, alerts

    titles, alerts = dashboard()
    assert titles == ["In use by bo", "Lent and idle", "Yours, in use", "Broken", "Yours"]
    assert alerts == ["GPU 3 is not lent. It has fallen off the bus."]

    lab.connected = False
    world.wait(120)
    titles, alerts = dashboard()
    assert set(titles) == {"Unknown", "Broken"}
    assert "It is offline" in alerts[0]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_the_dashboards_totals_are_those_of_the_export(world, bo, owner, zone):
    lab = world.machine(models=["T4", "T4"], lend=False)
    lab.lend(end=50 * HOUR)
    lab.gpus = [gpu | {"power_watts": 200} for gpu in lab.gpus]
    client = owner.browser()
    client.cookies["zone"] = zone

    def assert_totals_match():
        query = {"first": "2027-02-25", "last": "2027-03-09", "by": "host"}
        export = client.get("/dashboard/export/", query).getvalue().decode()
        (row,) = csv.DictReader(export.splitlines())
        total = client.get("/dashboard/").context["total"]
        shown = [total.offered / HOUR, total.reserved / HOUR, total.used / HOUR, total.energy_kwh]
        columns = "offered_gpu_hours", "reserved_gpu_hours", "used_gpu_hours", "energy_kwh"
        assert shown == pytest.approx([float(row[name]) for name in columns], abs=0.001)

    for gpus, reserved_hours, used_hours in ((2, 3, 2.3), (1, 0.2, 0.1), (1, 14, 11.5), (2, 0.5, 0.4)):
        task = bo.book(gpus=gpus, time_seconds=round(reserved_hours * HOUR))
        lab.start(task)
        world.jump(used_hours * HOUR)
        lab.beat()
        assert_totals_match()
        lab.finish(task)
        assert_totals_match()
        world.wait(10)
        cleanup.clean_up()
    with timezone.override("UTC"):
        days = daily_totals.by_day(Host.objects.all(), date(2027, 3, 1), timezone.now())
    assert days[date(2027, 3, 1)].offered == 24 * HOUR


def test_a_borrower_sees_a_hosts_hours_but_not_who_uses_it(lab, bo, outsider):
    task = bo.book()
    page = outsider.browser().get(f"/hosts/{lab.id}/").text
    assert "22:00" in page
    assert task.id not in page
    assert "Take back" not in page


def test_a_host_is_removed_after_asking(lab, owner):
    client = owner.browser()
    path = f"/hosts/{lab.id}/remove/"
    assert client.get(path).status_code == 200
    assert owner.listed("hosts/", "name") == ["lab"]
    assert "You lend no host now" in client.post(path, follow=True).text


def test_a_removed_hosts_hours_stay_on_the_dashboard(world, lab, owner):
    world.jump(3600)
    client = owner.browser()
    client.post(f"/hosts/{lab.id}/remove/")
    page = client.get("/dashboard/")
    assert page.context["total"].offered == 3600
    assert "<b>1</b> GPU-hours" in page.text
    assert "/dashboard/export/" in page.text


def test_all_offers_all_of_the_cpus_and_memory_again(lab, owner):
    owner.ok("PATCH", lab.path, {"cpus": 2, "memory_mib": 1024})
    owner.browser().post(f"/hosts/{lab.id}/settings/", SETTINGS | {"cpus": "all", "memory_mib": "All"})
    assert lab.get()["cpus"] == 16
    assert lab.get()["memory_mib"] == 65536


def test_the_export_has_what_was_lent_though_unused_and_not_what_was_borrowed(world, lab, owner, outsider):
    elsewhere = Machine(outsider, "elsewhere")
    elsewhere.lend()
    task = owner.book(host=elsewhere.id, time_seconds=HOUR)
    elsewhere.start(task)
    world.jump(HOUR)
    elsewhere.finish(task)
    sheet = owner.browser().get("/dashboard/export/", {"first": "2027-03-01", "last": "2027-03-01", "by": "team"})
    (row,) = csv.DictReader(sheet.getvalue().decode().splitlines())
    assert float(row["offered_gpu_hours"]) == 1
    assert float(row["used_gpu_hours"]) == 0
