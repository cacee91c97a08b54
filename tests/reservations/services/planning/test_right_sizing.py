"""Trimming a task's CPUs and memory to what earlier runs used."""

import pytest
from django.db.models import Sum

from reservations.models import PastRun, Reservation
from tests.reservations.cast import later, plan

GREEDY = {"workload": "train", "cpus": 12, "memory_mib": 32768}


@pytest.fixture
def lab(world, bo):
    """A host that has had eight runs of the greedy task, each of which used little of what it asked for."""
    lab = world.machine(models=["T4"] * 2)
    for _ in range(8):
        task = bo.book(**GREEDY)
        lab.start(task)
        world.jump(300)
        lab.finish(task, peak_memory_mib=2000, cpus_used=1.5)
    return lab


def test_the_quote_says_what_would_do_and_how_much_sooner(lab, bo):
    lab.start(bo.book(cpus=8, time_seconds=3 * 3600))
    smaller = bo.quote(**GREEDY)["right_size"]
    assert smaller["message"].startswith("You asked for 12 CPUs and 32 GiB of memory; 2 CPUs and ")
    assert smaller["message"].endswith("start 3 hours sooner.")
    assert 2200 < smaller["memory_mib"] < 8192
    assert bo.book(**GREEDY)["cpus"] == 12

    task = bo.book(**GREEDY, right_size=True)
    assert task["cpus"] == 2
    assert task["memory_mib"] == smaller["memory_mib"]
    assert task["planned_start"] == smaller["planned_start"]
    assert task["untrimmed"] == {"cpus": 12, "memory_mib": 32768}
    assert "It asked for 12 CPUs and 32 GiB" in bo.browser().get(f"/{task.path}").text


def test_a_user_or_a_site_makes_it_automatic_and_a_task_can_refuse(lab, bo, owner, settings):
    account = bo.ok("PATCH", "me/", {"right_size": True})
    assert account["right_size"]
    assert bo.book(**GREEDY)["cpus"] == 2
    assert bo.book(**GREEDY, right_size=False)["cpus"] == 12

    bo.browser().post("/account/", {"right_size": "off"})
    assert bo.book(**GREEDY)["cpus"] == 12

    settings.RIGHT_SIZE = True
    assert owner.book(**GREEDY)["cpus"] == 2


def test_a_trimmed_task_that_runs_out_of_memory_runs_again_as_asked_at_no_charge(world, lab, bo):
    def charged():
        return Reservation.objects.aggregate(total=Sum("charged_gpu_seconds"))["total"]

    before = charged()
    task = bo.book(**GREEDY, right_size=True)
    lab.start(task)
    trimmed_mib = task["memory_mib"]
    world.jump(200)
    lab.finish(task, 137, out_of_memory=True, peak_memory_mib=trimmed_mib)
    assert task["state"] == "scheduled"
    assert task["cpus"] == 12
    assert task["memory_mib"] == 32768
    assert charged() == before
    assert bo.quote(**GREEDY)["right_size"]["memory_mib"] > trimmed_mib

    lab.start(task)
    lab.finish(task, 137, out_of_memory=True)
    assert task.status == ("failed", "out_of_memory")


def test_a_trimmed_task_that_could_not_run_again_keeps_its_memory(lab, bo):
    for fields in ({"requeue": False}, {"start_at": later(600)}, {"deadline": later(9000)}):
        task = bo.book(**GREEDY, **fields, right_size=True)
        assert task["cpus"] == 2
        assert task["memory_mib"] == 32768
    assert not bo.quote(**GREEDY | {"memory_mib": 200_000}, right_size=True)["fits"]


@pytest.mark.parametrize("change", [{"workload": "other"}, {"variant": "large"}, {"gpus": 2}, {"work_units": 10}])
def test_a_task_that_is_unlike_the_runs_so_far_is_left_alone(lab, bo, change):
    assert bo.quote(**GREEDY | change)["right_size"] is None


def test_running_out_of_memory_while_saving_counts_too(world, lab, bo):
    task = bo.book(**GREEDY, right_size=True, resumable=True)
    lab.start(task)
    world.jump(60)
    lab.finish(task, 137, stopped=True, out_of_memory=True)
    assert task["memory_mib"] == 32768
    assert task["final"] is False


def test_a_kill_for_another_reason_is_no_free_run(lab, bo):
    task = bo.book(**GREEDY, right_size=True)
    lab.start(task)
    lab.finish(task, 137)
    assert task.status == ("failed", "signal")


def test_a_resumed_run_is_remembered_with_its_highest_peak(world, lab, bo):
    task = bo.book(**GREEDY, resumable=True)
    lab.start(task)
    world.jump(60)
    lab.owner.ok("POST", f"{lab.path}reclaim/", {"mode": "notice"})
    world.jump(120)
    lab.send_files(task, {"checkpoint": b"1"})
    lab.finish(task, 0, stopped=True, peak_memory_mib=20_000)
    lab.owner.ok("DELETE", f"{lab.path}reclaim/")
    plan()
    lab.start(task)
    lab.finish(task, peak_memory_mib=100)
    assert PastRun.objects.latest("pk").run.peak_memory_mib == 20_000
