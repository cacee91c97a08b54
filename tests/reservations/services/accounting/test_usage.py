"""Statements of the hours and energy that were offered and used."""

import csv

import pytest

from gputide.core.units import HOUR
from reservations.services.periodic import cleanup
from tests.reservations.cast import Person


def usage(person, query=""):
    return person.ok("GET", f"usage/?{query}")["results"]


@pytest.fixture
def lab(world, admin, bo):
    """Two GPUs that are lent for ten hours. bo books both for three hours, and uses them for two at 200 W each."""
    admin.create_team("vision", bo)
    lab = world.machine(models=["T4", "T4"])
    task = bo.book(gpus=2, time_seconds=3 * HOUR)
    lab.start(task)
    for watts in (100, 300):
        lab.gpus = [gpu | {"power_watts": watts} for gpu in lab.gpus]
        world.jump(HOUR)
        lab.beat()
    lab.finish(task)
    return lab


def test_hours_and_energy_add_up_by_host_team_and_user(world, lab, owner):
    world.jump(20 * HOUR)
    figures = {
        "offered_gpu_hours": 20,
        "reserved_gpu_hours": 6,
        "used_gpu_hours": 4,
        "refunded_gpu_hours": 0,
        "energy_kwh": 0.8,
        "unmetered_gpu_hours": 0,
        "simulated": False,
    }
    assert usage(owner) == [{"host": "lab", **figures}]
    assert usage(owner, "by=team,user") == [{"team": "vision", "user": "bo", **figures}]


def test_a_period_has_only_its_own_part(lab, owner):
    (row,) = usage(owner, "from=2027-03-01T13:30Z&to=2027-04-01T00:00Z")
    assert row["offered_gpu_hours"] == 1
    assert row["used_gpu_hours"] == 1
    assert row["energy_kwh"] == 0.2


def test_what_was_offered_stays_whatever_becomes_of_the_windows_and_the_host(world, lab, owner):
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "drain", "gpu_count": 1})
    world.jump(HOUR)
    cleanup.clean_up()
    world.jump(HOUR)
    (window_id,) = owner.listed("windows/", "id")
    owner.ok("DELETE", f"windows/{window_id}/")
    lab.lend(start=-100 * HOUR, end=-50)
    world.jump(HOUR)
    owner.ok("DELETE", lab.path)
    assert usage(owner)[0]["offered_gpu_hours"] == 6


def test_energy_that_nobody_measured_is_unknown_and_names_stay_text(world, owner):
    lab = world.machine("=cmd|' /C calc'!A0")
    eve = Person("@eve")
    task = eve.book(time_seconds=HOUR)
    lab.start(task)
    world.jump(HOUR)
    lab.finish(task)
    export = owner.call("GET", "usage.csv?by=host,user").getvalue().decode()
    (row,) = csv.DictReader(export.splitlines())
    assert row["host"][:2] == "'="
    assert row["user"] == "'@eve"
    assert row["energy_kwh"] == ""
    assert row["unmetered_gpu_hours"] == "1"


def test_use_is_seen_by_its_user_its_hosts_owner_and_its_teams_owner(lab, admin, bo, outsider):
    assert usage(bo)[0]["used_gpu_hours"] == 4
    assert usage(bo)[0]["offered_gpu_hours"] is None
    assert usage(outsider) == []

    admin.ok("PUT", "teams/vision/members/otto/", {"is_owner": True})
    assert usage(outsider, "by=user")[0]["user"] == "bo"
    assert bo.refused("GET", "usage/?by=colour") == (400, "invalid")
