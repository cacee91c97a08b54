"""Replaying a history on lent hosts."""

import random

import pytest

import predictor
from gputide.core.units import HOUR
from gputide.simulation import policies
from gputide.simulation.policy import Policy
from gputide.simulation.replay import Scene, replay
from scheduler import Booking
from tests.simulation.builders import MONDAY, ignore_progress, make_run, runs_of_three_users

# This run fits on no host. It only marks the end of a replay, after 40 lent hours.
END_MARKER = make_run(4 * 24, 1, gpus=9)


def replay_figures(runs, policy="default", windows="00:00-10:00", gpus_by_host=(1,), **scene_fields):
    scene = Scene(gpus_by_host, windows, **scene_fields)
    return replay(runs, scene, policy, ignore_progress).figures


def test_figures_for_a_case_that_can_be_worked_out_by_hand():
    """The second task is cut off at 10:00. The third is clipped to its limit of an hour."""
    figures = replay_figures([make_run(0, 2), make_run(5, 8), make_run(72, 5, limit_seconds=HOUR), END_MARKER])
    assert figures["goodput"] == pytest.approx(11 / 40)
    assert figures["finished_goodput"] == pytest.approx(11 / 40)
    assert figures["lost"] == pytest.approx((5 * HOUR - 40) / (40 * HOUR))
    assert figures["finished"] == 0.75
    assert figures["promised"] == 0.75
    assert figures["median_turnaround_seconds"] == 2 * HOUR + 5


@pytest.mark.parametrize(("resumable_share", "goodput", "finished"), [(0, 0, 0), (1, 25 / 40, 0.5)])
def test_only_a_resumable_task_outlasts_a_night(resumable_share, goodput, finished):
    figures = replay_figures([make_run(0, 25), END_MARKER], resumable_share=resumable_share)
    assert figures["goodput"] == pytest.approx(goodput)
    assert figures["finished"] == finished


def test_saved_pieces_of_an_unfinished_task_are_goodput_less_their_saves():
    figures = replay_figures([make_run(0, 100), END_MARKER], resumable_share=1)
    assert figures["goodput"] == pytest.approx(1 - 310 / (10 * HOUR))
    assert figures["finished_goodput"] == 0


@pytest.mark.parametrize("policy", policies.FOR_LENT_TIME)
def test_every_policy_does_work_inside_lent_time_and_breaks_no_promise(policy):
    figures = replay_figures(
        runs_of_three_users(), policy, windows="19:00-08:00; Sat-Sun", gpus_by_host=(2, 2), resumable_share=0.3
    )
    assert figures["broken_promises"] == 0
    assert figures["owner_seconds_used"] == 0
    assert 0 < figures["finished_goodput"] <= figures["goodput"] <= 1 - figures["lost"]
    if policy == "default":
        assert figures["promised"] > 0
    else:
        assert figures["promised"] == 0


def test_the_predictor_sees_only_runs_that_have_ended(monkeypatch):
    hours_by_training = []

    def record_training(runs):
        hours_by_training.append([run.run_seconds / HOUR for run in runs])

    monkeypatch.setattr(predictor, "train", record_training)
    runs = [make_run(0, 90), make_run(1, 1), make_run(2, 2), make_run(3, 3), END_MARKER]
    replay_figures(runs, windows="always", gpus_by_host=(4,))
    assert hours_by_training == [[1, 2, 3]]


def test_the_hosts_catch_a_policy_that_breaks_its_word():
    class Liar(Policy):
        """Promises to start at once, then starts late and runs for longer than it has booked."""

        def plan(self, *, freed):
            fitting_tasks = [task for task in self.site.pending.values() if task.gpus == 1]
            for task in fitting_tasks:
                self.site.promise(task, start_by=self.site.now, run_seconds=100)
                booking = Booking(
                    task=task.id,
                    host="host 1",
                    gpus=("0",),
                    kind="GPU",
                    cpus=0,
                    memory_mib=0,
                    start=MONDAY + 9,
                    end=MONDAY + 10,
                    run_seconds=11 * HOUR,
                )
                self.site.book(booking)

    figures = replay_figures([make_run(0, 11), END_MARKER], policy=lambda site, rules: Liar(site))
    assert figures["broken_promises"] == 1
    assert figures["owner_seconds_used"] == HOUR + 14


def test_standby_work_fills_idle_time_and_changes_nothing_for_the_rest():
    rng = random.Random(0)
    runs = [make_run(rng.uniform(0, 240), rng.uniform(0.1, 3), gpus=rng.randint(1, 2)) for _ in range(60)]
    alone = replay_figures(runs, gpus_by_host=(2, 2))
    with_standby = replay_figures(runs, gpus_by_host=(2, 2), standby_tasks=4)
    assert with_standby["goodput"] > alone["goodput"] + 0.05
    guaranteed_goodput = with_standby["goodput"] - with_standby["standby_goodput"]
    assert guaranteed_goodput == pytest.approx(alone["goodput"], abs=0.02)
    assert with_standby["broken_promises"] == 0
    assert with_standby["owner_seconds_used"] == 0
    assert with_standby["goodput"] + with_standby["lost"] < 1
