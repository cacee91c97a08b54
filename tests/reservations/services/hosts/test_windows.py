"""Windows of lent time, and what changing them does to bookings."""

import time
from datetime import datetime

import pytest
from django.utils import timezone

from reservations.models import Host, Window
from reservations.services.hosts import window_suggestions, windows
from tests.reservations.cast import later, plan, seconds_until, task_body


@pytest.fixture
def unlent_lab(world):
    return world.machine(lend=False, models=["RTX 4090"] * 2)


@pytest.fixture(params=["UTC", "Pacific/Auckland"])
def any_server_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def window_body(machine, zone, start, end, rrule="", **fields):
    return {"host": machine.id, "timezone": zone, "start": start, "end": end, "rrule": rrule} | fields


def publish(machine, *arguments, **fields):
    return machine.owner.ok("POST", "windows/", window_body(machine, *arguments, **fields))


def lent_times(machine, first, last):
    rows = machine.owner.ok("GET", f"{machine.path}availability/?from={first}T00:00Z&to={last}T00:00Z")["results"]
    return [(row["start"][:16], row["end"][:16]) for row in rows]


@pytest.mark.usefixtures("any_server_zone")
def test_a_window_repeats_in_wall_clock_time(unlent_lab):
    publish(unlent_lab, "Europe/London", "2027-03-02T19:00", "2027-03-02T20:00", "FREQ=WEEKLY;BYDAY=TU")
    assert [start for start, _ in lent_times(unlent_lab, "2027-10-25", "2027-11-04")] == [
        "2027-10-26T18:00",
        "2027-11-02T19:00",
    ]


@pytest.mark.usefixtures("any_server_zone")
def test_the_day_of_the_week_is_the_local_one(unlent_lab):
    publish(unlent_lab, "Europe/London", "2027-03-01T00:30", "2027-03-01T01:00", "FREQ=WEEKLY;BYDAY=MO")
    assert lent_times(unlent_lab, "2027-07-10", "2027-07-14") == [("2027-07-11T23:30", "2027-07-12T00:00")]


def test_the_offset_is_that_of_the_occurrence_itself(unlent_lab):
    publish(
        unlent_lab, "America/Chicago", "2027-03-07T15:00:00-06:00", "2027-03-07T16:00:00-06:00", "RRULE:FREQ=WEEKLY"
    )
    assert lent_times(unlent_lab, "2027-03-14", "2027-03-15") == [("2027-03-14T20:00", "2027-03-14T21:00")]


def test_a_start_that_the_clocks_skip_comes_an_hour_on(unlent_lab):
    publish(unlent_lab, "Europe/Berlin", "2027-03-28T02:30", "2027-03-28T06:00", "FREQ=DAILY;UNTIL=20270329T003000Z")
    assert lent_times(unlent_lab, "2027-03-27", "2027-04-05") == [
        ("2027-03-28T01:30", "2027-03-28T04:00"),
        ("2027-03-29T00:30", "2027-03-29T04:00"),
    ]


@pytest.mark.parametrize(("day", "hours", "fits"), [("2027-03-27", 12, False), ("2027-10-30", 14, True)])
def test_a_night_with_a_clock_change_has_its_real_length(unlent_lab, bo, clock, day, hours, fits):
    publish(unlent_lab, "Europe/Berlin", "2027-03-01T19:00", "2027-03-02T08:00", "FREQ=DAILY")
    clock.move_to(datetime.fromisoformat(f"{day}T12:00Z"))
    night = unlent_lab.owner.ok("GET", f"{unlent_lab.path}availability/")["results"][0]
    assert seconds_until(night["end"]) - seconds_until(night["start"]) == hours * 3600
    assert bo.quote(start_at=night["start"], time_seconds=12 * 3600 + 1800)["fits"] is fits


def test_the_zone_of_a_window_is_never_dropped(unlent_lab, bo):
    created = publish(unlent_lab, "America/New_York", "2027-07-12T10:00", "2027-07-12T12:00")
    assert created["start"] == "2027-07-12T10:00:00-04:00"
    assert lent_times(unlent_lab, "2027-07-12", "2027-07-13") == [("2027-07-12T14:00", "2027-07-12T16:00")]
    assert bo.refused("POST", "tasks/", task_body(start_at="2027-07-12T10:00Z")) == (409, "not_lent")
    assert bo.book(start_at="2027-07-12T14:00Z").status == ("pending", "beyond_horizon")


def test_nights_and_weekends_join_across_midnight(unlent_lab, bo):
    publish(unlent_lab, "UTC", "2027-03-01T19:00", "2027-03-02T08:00", "FREQ=DAILY")
    publish(unlent_lab, "UTC", "2027-03-06T00:00", "2027-03-07T00:00", "FREQ=WEEKLY;BYDAY=SA,SU")
    assert ("2027-03-05T19:00", "2027-03-08T08:00") in lent_times(unlent_lab, "2027-03-01", "2027-03-10")
    assert bo.book(start_at="2027-03-05T20:00Z", time_seconds=59 * 3600)["state"] == "scheduled"
    assert bo.book(start_at="2027-03-08T02:00Z", time_seconds=3600)["state"] == "scheduled"


def test_a_blackout_cuts_time_out_of_the_gpus_that_it_names(unlent_lab):
    first, second = (gpu["uuid"] for gpu in unlent_lab.gpus)
    publish(unlent_lab, "UTC", "2027-03-02T00:00", "2027-03-02T12:00")
    publish(unlent_lab, "UTC", "2027-03-02T04:00", "2027-03-02T12:00", kind="blackout", gpu_uuids=[second])
    rows = unlent_lab.owner.ok("GET", f"{unlent_lab.path}availability/")["results"]
    assert [(row["end"][11:16], row["gpu_uuids"]) for row in rows] == [("04:00", [second]), ("12:00", [first])]


def test_only_the_lent_gpus_are_booked(unlent_lab, bo):
    unlent_lab.lend(gpu_uuids=[unlent_lab.gpus[1]["uuid"]])
    assert bo.book()["gpu_uuids"] == [unlent_lab.gpus[1]["uuid"]]
    assert not bo.quote(gpus=2)["fits"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"timezone": "Berlin"}, "IANA"),
        ({"end": "2027-03-01T08:00"}, "must end after it starts"),
        ({"start": "tonight"}, "ISO 8601"),
        ({"start": "0001-01-01T00:00"}, "year"),
        ({"gpu_uuids": ["GPU-x"]}, "no GPU GPU-x"),
        ({"gpu_uuids": []}, "at least 1"),
        ({"rrule": "nightly"}, "RFC 5545"),
        ({"rrule": "FREQ=SECONDLY"}, "FREQ must be"),
        ({"rrule": "FREQ=DAILY;INTERVAL=0"}, "INTERVAL must be"),
        ({"rrule": "FREQ=WEEKLY;BYDAY=XX"}, "RFC 5545"),
        ({"rrule": "FREQ=MONTHLY;BYDAY=99MO"}, "RFC 5545"),
        ({"rrule": "FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30"}, "matches no date"),
        ({"rrule": "FREQ=DAILY;UNTIL=20200101"}, "matches no date"),
        ({"rrule": "FREQ=HOURLY;BYMINUTE=0,15,30,45"}, "more than 10,000 times"),
        ({"rrule": "FREQ=DAILY\nEXRULE:FREQ=DAILY"}, "RFC 5545"),
    ],
)
def test_a_bad_window_is_refused_with_its_cause(unlent_lab, change, cause):
    response = unlent_lab.owner.call(
        "POST", "windows/", window_body(unlent_lab, "UTC", "2027-03-01T19:00", "2027-03-02T08:00") | change
    )
    assert response.status_code == 400, response.json()
    assert cause in response.json()["detail"], response.json()


def test_availability_covers_a_year_at_most(unlent_lab, bo):
    thirteen_months = "from=2027-01-01T00:00Z&to=2028-02-01T00:00Z"
    assert bo.refused("GET", f"{unlent_lab.path}availability/?{thirteen_months}") == (400, "invalid")


def test_deleting_a_window_books_its_tasks_again_after_a_preview(unlent_lab, bo, owner):
    tonight = unlent_lab.lend(3600, 7200)
    unlent_lab.lend(36000, 40000)
    task = bo.book()
    preview = owner.ok("DELETE", f"windows/{tonight['id']}/?dry_run=true")
    assert preview == {"affected": [task.id]}
    assert seconds_until(task["planned_start"]) == 3600

    owner.ok("DELETE", f"windows/{tonight['id']}/")
    plan()
    assert seconds_until(task["planned_start"]) == 36000
    assert task.events == ["submitted", "booked", "window_withdrawn", "promise_broken", "booked"]


def test_a_displaced_task_keeps_its_promise_where_another_gpu_can(unlent_lab, bo):
    unlent_lab.lend(3600, 7200)
    task = bo.book()
    before = task.get()
    unlent_lab.lend(3600, 7200, kind="blackout", gpu_uuids=before["gpu_uuids"])
    assert task["gpu_uuids"] != before["gpu_uuids"]
    assert task["promised_start"] == before["promised_start"]
    assert "promise_broken" not in task.events


def test_a_displaced_exact_booking_is_preempted(lab, bo):
    task = bo.book(start_at=later(3600))
    lab.lend(3000, 4000, kind="blackout")
    assert task.status == ("preempted", "window_withdrawn")


def test_shrinking_a_window_ends_a_running_task_inside_what_is_left(world, bo, owner):
    lab = world.machine(lend=False)
    created = lab.lend()
    task = bo.book(time_seconds=3600)
    lab.start(task)
    first_grant = lab.assignment(task).grant
    changed = owner.ok("PATCH", f"windows/{created['id']}/", {"end": later(600)})
    assert changed["affected"] == [task.id]

    grant = lab.assignment(task).grant
    assert grant.number > first_grant.number
    assert grant.stop_by - time.time() == 565
    assert grant.kill_by - time.time() == 595

    world.jump(565)
    lab.finish(task, 143, stopped=True)
    assert task["state"] == "pending"
    assert "window_withdrawn" in task.events


def test_offering_less_books_again_what_no_longer_fits(unlent_lab, bo, owner, world):
    unlent_lab.lend(3600, 36000)
    first = bo.book(cpus=4)
    world.jump(1)
    second = bo.book(cpus=4)
    assert first["planned_start"] == second["planned_start"]

    owner.ok("PATCH", unlent_lab.path, {"cpus": 6})
    plan()
    assert seconds_until(second["planned_start"]) > seconds_until(first["reserved_until"])
    assert owner.refused("PATCH", unlent_lab.path, {"cpus": 17}) == (400, "invalid")


def test_a_window_in_a_zone_that_the_system_has_dropped_is_set_aside_and_reported(world, bo, owner):
    broken = world.machine("broken")
    sound = world.machine("sound")
    Window.objects.filter(host=broken.id).update(timezone="Mars/Olympus")

    assert bo.quote()["host"] == sound.id
    assert bo.book()["host"] == sound.id
    assert owner.browser().get(f"/hosts/{broken.id}/lending/").status_code == 200

    windows.report_unreadable()
    windows.report_unreadable()
    window_suggestions.measure_some(timezone.now())
    (notice,) = owner.listed("notices/", "body")
    assert "Mars/Olympus" in notice

    (window_id,) = owner.listed(f"windows/?host={broken.id}", "id")
    owner.ok("DELETE", f"windows/{window_id}/")


def test_a_blackout_that_cannot_be_read_keeps_all_the_time_for_the_owner(lab, bo):
    blackout = lab.lend(5000, 6000, kind="blackout")
    Window.objects.filter(pk=blackout["id"]).update(timezone="Mars/Olympus")
    assert not bo.quote()["fits"]


def test_a_host_whose_own_hours_are_in_a_dropped_zone_still_gets_its_orders(lab):
    Host.objects.update(hours="Mon-Sun", hours_zone="Mars/Olympus")
    lab.report["hours"] = {"spec": "Mon-Sun", "zone": "Mars/Olympus"}
    assert lab.beat().version == Host.objects.get().version
