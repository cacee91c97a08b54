"""Bookings with an `end_at`, which holds their grace and turnover inside."""

import pytest

from gputide.core.units import HOUR
from reservations.models import Reservation
from tests.reservations.cast import later, seconds_until, task_body


def book_hour(person, hour, **fields):
    return person.book(start_at=later(hour * HOUR), end_at=later((hour + 1) * HOUR), time_seconds=None, **fields)


def test_two_hours_follow_each_other(lab, bo):
    first = book_hour(bo, 2)
    second = book_hour(bo, 3, grace_seconds=120)
    assert first["time_seconds"] == HOUR - 30 - 5
    assert second["time_seconds"] == HOUR - 120 - 5
    assert seconds_until(second["planned_start"]) == 3 * HOUR


def test_the_end_holds_on_whichever_host_it_gets(world, lab, owner, bo):
    slow = world.machine("slow")
    owner.ok("PATCH", slow.path, {"turnover_seconds": 600})
    for _ in range(2):
        book_hour(bo, 2)
    assert max(seconds_until(row.ends_at.isoformat()) for row in Reservation.objects.all()) == 3 * HOUR


def test_a_late_start_does_not_reach_into_the_next_hour(world, lab, bo):
    task = book_hour(bo, 1)
    world.jump(HOUR + 20)
    lab.start(task)
    assert bo.book(start_at="2027-03-01T14:00Z")["state"] == "scheduled"


def test_a_hold_has_the_whole_hour_and_can_be_held_again(lab, owner, bo):
    owner.ok("PATCH", lab.path, {"holds": True, "accounts": {"bo": "bo"}})
    hold = book_hour(bo, 2, hold=True, command=None)
    assert hold["time_seconds"] == HOUR
    assert bo.ok("POST", f"{hold.path}rerun/", {})["time_seconds"] == HOUR


def test_extending_moves_the_end(lab, bo):
    task = book_hour(bo, 2)
    bo.ok("POST", f"{task.path}extend/", {"seconds": 600})
    assert seconds_until(task["end_at"]) == 3 * HOUR + 600


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"start_at": None}, "goes with an exact start"),
        ({"time_seconds": 60}, "not both"),
        ({"end_at": "2027-03-01T13:30Z"}, "must come after"),
        ({"end_at": "2027-03-01T14:00:20Z"}, "leaves no time beside 35 seconds"),
        ({"end_at": "2027-06-01T14:00Z"}, "No task runs longer"),
    ],
)
def test_an_end_that_makes_no_sense_is_refused(lab, bo, fields, cause):
    body = task_body(start_at="2027-03-01T14:00Z", end_at="2027-03-01T15:00Z", time_seconds=None) | fields
    assert cause in bo.refusal_detail("POST", "tasks/", body)
