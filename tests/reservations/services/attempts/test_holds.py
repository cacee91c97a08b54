"""Holds, which book GPUs for someone who logs in to the host."""

import pytest

from gputide.core.units import HOUR
from reservations.models import PastRun
from tests.reservations.cast import later, plan, seconds_until

HOLD = {"command": None, "hold": True, "time_seconds": 4 * HOUR}


@pytest.fixture
def lab(world):
    """A host that takes holds, on which bo and olga have accounts."""
    lab = world.machine(hostname="gpu1")
    world.owner.ok("PATCH", lab.path, {"holds": True, "accounts": {"bo": "bsmith", "olga": "olga"}})
    return lab


def test_a_hold_needs_the_owners_permission_and_an_account(lab, owner, bo, outsider):
    assert outsider.refused("POST", "tasks/", HOLD) == (422, "hold")
    assert bo.ok("GET", lab.path)["accounts"] == {"bo": "bsmith"}
    assert len(lab.get()["accounts"]) == 2

    for bad in (
        {"accounts": {"bo": "root"}},
        {"accounts": {"bo": "-oProxy"}},
        {"accounts": {"x": "x"}},
        {"ssh_address": "a b"},
    ):
        assert owner.refused("PATCH", lab.path, bad) == (400, "invalid")
    hold = bo.book(**HOLD, start_at=later(HOUR))
    preview = owner.ok("PATCH", lab.path, {"holds": False, "dry_run": True})
    assert preview["affected"] == [hold.id]
    assert hold["state"] == "scheduled"

    owner.ok("PATCH", lab.path, {"holds": False})
    plan()
    assert hold["state"] == "preempted"
    assert bo.notices == ["failed"]


@pytest.mark.parametrize(
    "fields", [{"time_seconds": None}, {"command": ["sh"]}, {"resumable": True}, {"env": {"A": "1"}}]
)
def test_a_hold_has_a_length_and_runs_nothing(lab, bo, fields):
    assert list(bo.call("POST", "tasks/", HOLD | fields).json()["errors"]) == list(fields)


def test_holds_stand_back_to_back_and_share_the_calendar_and_the_quotas_with_tasks(lab, admin, owner, bo):
    admin.ok("PATCH", "quotas/everyone/", {"weekly_gpu_seconds": 5 * HOUR})
    bo.book(**HOLD, start_at=later(0))
    assert owner.refused("POST", "tasks/", HOLD | {"start_at": later(3 * HOUR)}) == (409, "slot_taken")

    owner.book(**HOLD, start_at=later(4 * HOUR))
    assert seconds_until(bo.book()["planned_start"]) == 8 * HOUR
    assert bo.quote(time_seconds=HOUR)["reason"] == "quota_weekly"


def test_a_holder_is_told_how_to_get_in_is_warned_and_teaches_the_predictor_nothing(world, lab, owner, bo):
    owner.ok("PATCH", lab.path, {"ssh_address": "gpu1.example.org:2222"})
    hold = bo.book(**HOLD)
    assert hold["login"] == {
        "ssh": "ssh -p 2222 bsmith@gpu1.example.org",
        "cuda_visible_devices": "0",
        "jupyter": "ssh -L 8888:localhost:8888 -p 2222 bsmith@gpu1.example.org",
    }

    lab.start(hold)
    assert "bsmith@gpu1" in bo.listed("notices/", "body")[0]
    assert "bsmith@gpu1" in bo.browser().get(f"/tasks/{hold.id}/").text

    world.jump(4 * HOUR - 620)
    world.wait(620)
    lab.finish(hold, None, stopped=True)
    assert hold.status == ("completed", "hold_over")
    assert bo.notices == ["started", "stopping", "finished"]
    assert hold["login"] is None
    assert PastRun.objects.count() == 0


def test_a_hold_begins_on_a_busy_card_and_a_squatter_is_reported_once_to_both(world, lab, owner, bo):
    hold = bo.book(**HOLD, start_at=later(60))
    lab.gpus[0] |= {"in_use": True, "processes": [{"pid": 5, "user": "bsmith"}]}
    world.jump(90)
    lab.start(hold)
    assert seconds_until(hold["reserved_until"]) == 4 * HOUR - 30
    assert owner.notices == []

    lab.gpus[0]["processes"] += [{"pid": 6, "user": "eve"}, {"pid": 7, "user": "gdm", "compute": False}]
    world.wait(30)
    assert bo.notices == ["started", "conflict"]
    assert owner.notices == ["conflict"]
    assert owner.listed("notices/", "body") == ["A process of eve is on GPU 0, which bo holds."]


def test_a_no_show_frees_the_card_for_waiting_tasks_and_costs_only_the_wait(world, lab, admin, bo, outsider):
    admin.ok("PATCH", "quotas/everyone/", {"gpus": 9})
    hold = bo.book(**HOLD)
    task = outsider.submit()
    lab.start(hold)
    world.jump(900)
    lab.finish(hold, None, stopped=True, cut_for="no_show")
    assert hold.status == ("cancelled", "no_show")
    assert bo.listed("me/quotas/", "weekly_gpu_seconds") == [900]
    assert seconds_until(task["planned_start"]) == 0


def test_a_reclaim_ends_a_hold_and_an_overstay_is_reported_to_both(lab, owner, bo):
    hold = bo.book(**HOLD)
    lab.start(hold)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.gpus[0]["processes"] = [{"pid": 5, "user": "bsmith"}]
    lab.finish(hold, None, stopped=True, overstayed=True)
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "stopping"

    lab.gpus[0]["processes"] = [{"pid": 6, "user": "olga"}]
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "free"
    assert hold.status == ("preempted", "reclaimed")
    assert owner.notices == ["conflict"]
    assert bo.notices == ["started", "conflict", "failed"]


def test_a_hold_for_an_exact_time_prefers_an_idle_card_but_takes_a_busy_one(world, owner, bo):
    lab = world.machine(models=["T4", "T4"])
    owner.ok("PATCH", lab.path, {"holds": True, "accounts": {"bo": "bo"}})
    lab.gpus[0]["in_use"] = True
    lab.beat()
    first = bo.book(**HOLD, start_at=later(HOUR))
    second = bo.book(**HOLD, start_at=later(HOUR))
    assert first["login"]["cuda_visible_devices"] == "1"
    assert second["login"]["cuda_visible_devices"] == "0"


def test_a_booked_hold_does_not_move_up(lab, bo):
    task = bo.book()
    hold = bo.book(**HOLD)
    planned_start = hold["planned_start"]
    lab.run(task)
    assert hold["planned_start"] == planned_start
