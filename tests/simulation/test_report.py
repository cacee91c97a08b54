"""The HTML report of a replay."""

from gputide.simulation import report
from gputide.simulation.replay import Scene, replay
from tests.simulation.builders import ignore_progress, make_run


def test_a_report_shows_standby_tasks_beside_the_others():
    runs = [make_run(0, 2, user="ann"), make_run(48, 1)]
    scene = Scene([1], "00:00-10:00", standby_tasks=1)
    result = replay(runs, scene, "default", ignore_progress)
    page = report.page("history.csv", {"default": result})
    assert "<title>Task 1 ann: " in page
    assert "<title>A standby task: " in page
