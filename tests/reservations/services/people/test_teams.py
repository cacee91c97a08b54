"""Teams, and the hosts that they own or are lent."""

import pytest

from tests.reservations.cast import plan, task_body


def test_a_teams_owners_all_manage_its_host_and_its_members_do_not(lab, admin, owner, bo, outsider):
    admin.create_team("vision", bo, owners=[outsider])
    assert owner.refused("PATCH", lab.path, {"team": "vision"}) == (403, "not_team_owner")

    admin.ok("PUT", "teams/vision/members/olga/", {"is_owner": True})
    owner.ok("PATCH", lab.path, {"team": "vision"})
    outsider.ok("POST", f"{lab.path}reclaim/", {"mode": "drain"})
    assert len(outsider.listed("windows/", "id")) == 1
    assert bo.refused("DELETE", f"{lab.path}reclaim/") == (403, "not_owner")

    admin.ok("DELETE", "teams/vision/members/otto/")
    assert outsider.refused("DELETE", f"{lab.path}reclaim/") == (403, "not_owner")


def test_only_the_teams_that_a_host_is_lent_to_see_it_and_are_placed_on_it(world, lab, admin, owner, bo, outsider):
    admin.create_team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    assert bo.listed("hosts/", "lent_to") == [["vision"]]
    assert outsider.listed("hosts/", "id") == []
    assert outsider.refused("POST", "tasks/", task_body()) == (422, "not_allowed")
    assert outsider.refused("POST", "tasks/", task_body(host=lab.id)) == (400, "invalid")

    public = world.machine("public")
    for _ in range(3):
        assert outsider.book()["host"] == public.id
    assert bo.book()["host"] == lab.id
    assert bo.book()["team"] == "vision"
    assert owner.book(host=lab.id)["state"] == "scheduled"


@pytest.mark.parametrize("change", ["leaves the team", "team is dropped"])
def test_losing_the_right_to_a_host_moves_bookings_but_not_running_tasks(world, lab, admin, owner, bo, change):
    admin.create_team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    running = bo.book()
    waiting = bo.book()
    lab.start(running)
    if change == "leaves the team":
        admin.ok("DELETE", "teams/vision/members/bo/")
    else:
        owner.ok("PATCH", lab.path, {"lent_to": []})
    plan()
    assert running["state"] == "running"
    assert waiting.status == ("pending", "not_allowed")


def test_deleting_the_only_team_that_a_host_is_lent_to_does_not_open_it(lab, admin, owner, bo):
    admin.create_team("vision", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["vision"]})
    admin.ok("DELETE", "teams/vision/")
    assert lab.get()["lent_to"] == []
    assert bo.listed("hosts/", "id") == []


def test_a_task_is_charged_only_to_a_team_of_its_users(lab, admin, bo, outsider):
    admin.create_team("first", bo)
    admin.create_team("second", bo)
    assert bo.book()["team"] == "first"
    assert bo.book(team="second")["team"] == "second"
    assert outsider.refused("POST", "tasks/", task_body(team="first")) == (400, "invalid")
    assert admin.refused("DELETE", "teams/first/") == (409, "team_in_use")
    assert outsider.listed("teams/", "members") == [None, None]


def test_a_host_that_is_lent_to_one_team_is_not_booked_at_anothers_cost(world, lab, admin, owner, bo):
    admin.create_team("first", bo)
    admin.create_team("second", bo)
    owner.ok("PATCH", lab.path, {"lent_to": ["second"]})
    assert bo.book()["team"] == "second"
    assert bo.refused("POST", "tasks/", task_body(team="first")) == (422, "not_allowed")

    world.machine("public", models=["T4"])
    assert bo.book()["team"] == "first"
    assert bo.book(gpu_model="4090")["team"] == "second"


def test_adding_an_owner_again_does_not_demote_them(admin, bo):
    admin.create_team("vision", owners=[bo])
    assert admin.ok("PUT", "teams/vision/members/bo/", {})["members"] == [{"username": "bo", "is_owner": True}]
