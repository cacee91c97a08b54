"""The start network in the live service."""

import pytest

from gputide.core.units import DAY, HOUR
from reservations.models import Task
from reservations.services.planning import parking
from scheduler import OVERDUE_SECONDS
from tests.reservations.cast import later, plan
from tests.reservations.services.prediction.past_runs import synthetic_runs, train_on
from tests.support.models import model_with_start_network

# A task with these fields is predicted to take one hour.
PREDICTED = {"time_seconds": None, "workload": "detect", "work_units": 1000}


@pytest.fixture
def install(world, admin, settings, tmp_path):
    """Return a function that installs a model which prefers tasks with more GPUs."""
    train_on(admin, synthetic_runs(30, seconds_each=3.6))

    def install_model(policy, **verdicts):
        settings.POLICY = policy
        settings.LEARNED_MODEL = tmp_path / "learned.json"
        model_with_start_network(**verdicts).write(settings.LEARNED_MODEL)

    return install_model


@pytest.mark.parametrize(
    ("policy", "wins", "is_used"),
    [("auto", False, False), ("auto", True, True), ("learned", False, True), ("default", True, False)],
)
def test_the_network_chooses_who_starts_and_the_other_task_is_promised(world, bo, install, policy, wins, is_used):
    install(policy, policy_wins=wins, late_policy_wins=True)
    world.machine(models=["RTX 4090", "RTX 4090"])
    narrow = bo.submit(**PREDICTED)
    wide = bo.submit(**PREDICTED, gpus=2)
    plan()
    first, second = (wide, narrow) if is_used else (narrow, wide)
    assert first["planned_start"] < second["planned_start"]
    assert second["planned_start"] <= second["promised_start"]


def test_with_late_promises_a_task_waits_until_a_gpu_is_free(world, bo, admin, install):
    install("learned-late")
    lab = world.machine()
    running = bo.book(**PREDICTED)
    lab.start(running)
    assert bo.quote(**PREDICTED)["reason"] == "promised_late"

    waiting = bo.book(**PREDICTED)
    assert waiting.status == ("pending", "promised_late")
    assert "In use, with late promises." in admin.browser().get("/demand/").text

    world.jump(60)
    lab.finish(running)
    assert waiting["state"] == "scheduled"


def test_with_late_promises_a_deadline_or_a_stated_time_still_gets_a_promise(world, bo, install):
    install("learned-late")
    world.machine(lend=False).lend(start=HOUR)
    assert bo.book(**PREDICTED, deadline=later(DAY))["promised_start"]
    assert bo.book(time_seconds=600)["promised_start"]


def test_with_late_promises_an_overdue_task_gets_a_promise(world, bo, install):
    install("learned-late")
    world.machine(lend=False).lend(start=5 * DAY, end=6 * DAY)
    task = bo.book(**PREDICTED)
    assert task.status == ("pending", "promised_late")

    world.jump(OVERDUE_SECONDS + 1)
    plan()
    assert task["promised_start"]


def test_a_promise_stands_when_late_promises_are_turned_on(world, bo, install):
    world.machine(lend=False).lend(start=HOUR)
    promised = bo.book(**PREDICTED)
    promised_start = promised["promised_start"]
    install("learned-late")
    bo.book(**PREDICTED)
    assert promised["state"] == "scheduled"
    assert promised["promised_start"] == promised_start


def test_with_late_promises_the_whole_queue_comes_up_in_one_pass(world, bo, install):
    install("learned-late")
    world.machine(lend=False).lend(start=HOUR)
    for _ in range(parking.MAX_UNPARKED + 2):
        world.jump(1)
        bo.book(**PREDICTED)
    next_tries = set(Task.objects.values_list("plan_at", flat=True))
    assert len(next_tries) == 1
