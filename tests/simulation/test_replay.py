import random
from datetime import UTC, datetime

import pytest

import predictor
from gputide.core.history.runs import Job, Run
from gputide.simulation import host_outages, policies
from gputide.simulation.replay import Scene, replay
from gputide.simulation.site import Policy
from scheduler import Booking

HOUR, DAY = 3600, 86400
MONDAY = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def row(hour, hours, **job):
    return Run(Job(**job), hours * HOUR, submitted_at=MONDAY + hour * HOUR)


def figures(runs, policy="default", windows="00:00-10:00", hosts=(1,), **scene):
    return replay(runs, Scene(hosts, windows, **scene), policy, lambda share: None).figures


LAST = row(4 * 24, 1, gpus=9)  # only marks the end, after 40 lent hours


def test_figures_for_a_case_that_can_be_worked_out_by_hand():
    """The second task is cut off at 10:00. The third is clipped to its limit of an hour."""
    got = figures([row(0, 2), row(5, 8), row(72, 5, limit_seconds=HOUR), LAST])
    assert (got["goodput"], got["finished_goodput"]) == (pytest.approx(11 / 40), pytest.approx(11 / 40))
    assert got["lost"] == pytest.approx((5 * HOUR - 40) / (40 * HOUR))
    assert (got["finished"], got["promised"], got["median_turnaround_seconds"]) == (0.75, 0.75, 2 * HOUR + 5)


@pytest.mark.parametrize(("share", "goodput", "finished"), [(0, 0, 0), (1, 25 / 40, 0.5)])
def test_only_a_resumable_task_outlasts_a_night(share, goodput, finished):
    got = figures([row(0, 25), LAST], resumable_share=share)
    assert (got["goodput"], got["finished"]) == (pytest.approx(goodput), finished)


def test_saved_pieces_of_an_unfinished_task_are_goodput_less_their_saves():
    got = figures([row(0, 100), LAST], resumable_share=1)
    assert (got["goodput"], got["finished_goodput"]) == (pytest.approx(1 - 310 / (10 * HOUR)), 0)


def crowd():
    rng = random.Random(0)
    users = {"ann": 0.3, "ben": 2, "cy": 9}
    picked = ((rng.uniform(0, 150), rng.choice(list(users))) for _ in range(60))
    return [
        row(hour, users[user] * rng.lognormvariate(0, 0.7), user=user, gpus=rng.choice([1, 1, 2]))
        for hour, user in picked
    ]


@pytest.mark.parametrize("policy", policies.FOR_LENT_TIME)
def test_every_policy_does_work_inside_lent_time_and_breaks_no_promise(policy):
    got = figures(crowd(), policy, "19:00-08:00; Sat-Sun", (2, 2), resumable_share=0.3)
    assert (got["broken_promises"], got["owner_seconds_used"]) == (0, 0)
    assert 0 < got["finished_goodput"] <= got["goodput"] <= 1 - got["lost"]
    assert (got["promised"] > 0) == (policy == "default")


def test_the_predictor_sees_only_runs_that_have_ended(monkeypatch):
    seen = []
    monkeypatch.setattr(predictor, "train", lambda runs: seen.append([run.run_seconds / HOUR for run in runs]))
    figures([row(0, 90), row(1, 1), row(2, 2), row(3, 3), LAST], windows="always", hosts=(4,))
    assert seen == [[1, 2, 3]]


def test_the_hosts_catch_a_policy_that_breaks_its_word(monkeypatch):
    class Liar(Policy):
        def plan(self, *, freed):
            for task in [task for task in self.site.pending.values() if task.gpus == 1]:
                self.site.promise(task, self.site.now, 100)
                self.site.book(Booking(task.id, "host 1", ("0",), "GPU", 0, 0, MONDAY + 9, MONDAY + 10, 11 * HOUR))

    monkeypatch.setitem(policies.FOR_LENT_TIME, "liar", lambda site, rules: Liar(site))
    got = figures([row(0, 11), LAST], "liar")
    assert (got["broken_promises"], got["owner_seconds_used"]) == (1, HOUR + 14)


@pytest.mark.parametrize("policy", policies.FOR_VARYING_CAPACITY)
def test_work_on_a_machine_that_goes_away_is_aborted_and_done_again(policy):
    rng = random.Random(0)
    jobs = [
        host_outages.RigidJob(rng.uniform(0, 20000), rng.choice([200, 3000]), rng.choice([1, 2, 4])) for _ in range(120)
    ]
    steady, varying = (
        host_outages.simulate(jobs, host_outages.Walk(5, spread, 500, 4, seed=1), policy, lambda _: None)
        for spread in (0, 4)
    )
    assert (steady["aborted"], steady["goodput"] > 0.5) == (0, True)
    assert 0 < varying["aborted"] < 1 - varying["goodput"] + 1e-9


def test_standby_work_fills_idle_time_and_changes_nothing_for_the_rest():
    rng = random.Random(0)
    runs = [row(rng.uniform(0, 240), rng.uniform(0.1, 3), gpus=rng.randint(1, 2)) for _ in range(60)]
    alone, beside = (figures(runs, hosts=(2, 2), standby_tasks=count) for count in (0, 4))
    assert beside["goodput"] > alone["goodput"] + 0.05
    assert beside["goodput"] - beside["standby_goodput"] == pytest.approx(alone["goodput"], abs=0.02)
    assert (beside["broken_promises"], beside["owner_seconds_used"], beside["goodput"] + beside["lost"] < 1) == (
        0,
        0,
        True,
    )
