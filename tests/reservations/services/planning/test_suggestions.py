"""A refusal names its true cause and what would fit, and a booked task says what it waits for."""

import pytest

from gputide.core.units import HOUR
from tests.reservations.cast import later


def suggested(quote):
    return [suggestion["changes"] for suggestion in quote["suggestions"]]


@pytest.mark.parametrize(
    ("asked", "changes"),
    [
        ({}, []),
        ({"gpus": 9}, [{"gpus": 4}]),
        ({"time_seconds": 12 * HOUR}, [{"time_seconds": 10 * HOUR - 300}]),
        ({"gpus": 9, "time_seconds": 12 * HOUR}, [{"gpus": 4, "time_seconds": 10 * HOUR - 300}]),
        ({"cpus": 64, "memory_mib": 100_000, "gpus": 2, "gpu_model": "T4"}, [{"cpus": 16, "memory_mib": 65536}]),
        ({"gpus": 9, "min_gpu_memory_mib": 80_000}, [{"gpus": 4, "min_gpu_memory_mib": None}]),
        ({"cpus": 64}, [{"cpus": 16}]),
        ({"memory_mib": 100_000}, [{"memory_mib": 65536}]),
        ({"min_gpu_memory_mib": 80_000}, [{"min_gpu_memory_mib": None}]),
        ({"time_seconds": 2 * HOUR, "deadline": "2027-03-01T13:00Z"}, [{"time_seconds": HOUR - 300}]),
    ],
)
def test_the_most_that_would_fit_is_suggested(world, bo, asked, changes):
    world.machine(models=["T4"] * 4)
    without_resuming = [change for change in suggested(bo.quote(**asked)) if "resumable" not in change]
    assert without_resuming == changes


def test_a_task_that_is_longer_than_any_stretch_could_run_in_pieces(lab, bo):
    lab.lend(start=24 * HOUR, end=34 * HOUR)
    assert {"resumable": True} in suggested(bo.quote(time_seconds=12 * HOUR))


def test_a_quota_bounds_what_is_suggested(lab, admin, bo):
    admin.ok("PATCH", "quotas/everyone/", {"longest_seconds": 2 * HOUR})
    assert suggested(bo.quote(time_seconds=3 * HOUR)) == [{"time_seconds": 2 * HOUR}]


@pytest.mark.parametrize(
    ("field", "value", "words"), [("host", "idle", "the host idle"), ("gpu_model", "T4", "the model T4")]
)
def test_a_choice_with_no_lent_time_is_named_and_the_other_host_is_offered(world, lab, bo, field, value, words):
    world.machine("idle", models=["T4"], lend=False)
    quote = bo.quote(**{field: value})
    assert quote["message"].startswith(f"You chose {words}, which has no lent time")
    assert suggested(quote) == [{field: None}]
    assert quote["suggestions"][0]["offer"]["host_name"] == "lab"


def test_a_deadline_that_is_sooner_than_the_run_time_is_the_cause(lab, bo):
    quote = bo.quote(host="lab", time_seconds=5 * HOUR, deadline=later(HOUR))
    assert quote["message"] == "Its deadline leaves 1 hour, which is less than its run time."


def ahead_of(task):
    return task.person.ok("GET", f"{task.path}ahead/")["message"]


def test_a_booked_task_says_how_many_are_ahead_of_it_and_not_whose(lab, bo, outsider):
    first = outsider.book(time_seconds=HOUR)
    bo.book(time_seconds=HOUR)
    task = bo.book(time_seconds=HOUR)
    assert ahead_of(first) is None
    assert "2 bookings (1 of yours), reserved until Mon 1 Mar 2027 14:00" in ahead_of(task)
    assert "Ahead of it on its GPUs" in bo.browser().get(f"/tasks/{task.id}/").text


def test_a_booked_task_says_what_else_it_waits_for(world, owner, bo):
    lab = world.machine(models=["T4", "T4"], lend=False)
    lab.lend(start=HOUR)
    assert "lent time, which begins on lab Mon 1 Mar 2027 13:00" in ahead_of(bo.book(cpus=16))
    assert ahead_of(bo.book(not_before=later(5 * HOUR))) == "It waits for the time that you chose."


def test_a_booked_task_may_wait_for_the_end_of_a_reclaim(lab, owner, bo):
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now", "until": later(HOUR)})
    assert "keeps its GPUs until" in ahead_of(bo.book())


def test_a_task_whose_gpu_is_free_may_wait_for_cpus(world, admin, bo):
    admin.ok("PATCH", "quotas/everyone/", {"gpus": 8})
    world.machine(models=["T4", "L4"])
    bo.book(cpus=16, gpu_model="T4")
    assert "the CPUs or the memory" in ahead_of(bo.book(gpu_model="L4"))
