"""Replaying a queue that is longer than what a pass looks at."""

from gputide.simulation.replay import Scene, replay
from scheduler import Rules
from tests.simulation.builders import ignore_progress, make_run


def test_a_long_queue_is_worked_off_behind_tasks_that_fit_nowhere(monkeypatch):
    monkeypatch.setattr("predictor.train", lambda runs: None)
    too_wide = [make_run(0, 1, gpus=2) for _ in range(30)]
    short = [make_run(0, 0.1) for _ in range(80)]
    scene = Scene([1], "00:00-10:00", rules=Rules(horizon_seconds=3600))
    result = replay([*too_wide, *short, make_run(9, 1, gpus=2)], scene, "default", ignore_progress)
    assert len(result.site.attempts) == len(short)
