"""Replays in which tasks are paused, and in which owners take their hosts back."""

from dataclasses import replace

import pytest

from gputide.core.units import HOUR
from gputide.simulation import pause_gain, policies, report
from gputide.simulation.pauses import PAUSE_SECONDS, Pauses
from gputide.simulation.replay import Scene, replay
from gputide.simulation.tasks import Ending
from scheduler.rules import LAUNCH_SECONDS
from tests.simulation.builders import ignore_progress, make_run, runs_of_three_users

# This run fits on no host. It only marks the end of a replay, after 40 lent hours.
END_MARKER = make_run(4 * 24, 1, gpus=9)
ONE_GPU = Scene([1], "00:00-10:00", keep_paused=1)


def replay_until_marker(runs, scene=ONE_GPU):
    return replay([*runs, END_MARKER], scene, "default", ignore_progress)


def endings(result):
    return [attempt.ending for attempt in result.site.attempts]


def test_a_task_that_saves_nothing_finishes_over_three_nights_on_one_card():
    result = replay_until_marker([make_run(0, 25)], replace(ONE_GPU, gpus_by_host=[2, 2]))
    places = {(attempt.booking.host, attempt.booking.gpus) for attempt in result.site.attempts}
    assert endings(result) == [Ending.PAUSED, Ending.PAUSED, Ending.FINISHED]
    assert len(places) == 1
    assert result.figures["useful_gpu_hours"] == pytest.approx(25)
    assert result.figures["lost"] == 0
    assert result.site.tasks["0"].restarts == 0


def test_a_pause_and_a_restore_both_take_time():
    second_piece = replay_until_marker([make_run(0, 25)]).site.attempts[1]
    seconds_on_card = second_piece.left_at - second_piece.booking.start
    assert seconds_on_card - second_piece.worked_seconds == LAUNCH_SECONDS + 2 * PAUSE_SECONDS


def test_pieces_of_a_task_that_is_still_paused_are_goodput_but_not_finished():
    figures = replay_until_marker([make_run(0, 100)]).figures
    assert figures["goodput"] > 0.99
    assert figures["finished_goodput"] == 0


def test_a_task_is_stopped_if_another_has_taken_the_room():
    result = replay_until_marker([make_run(0, 15), make_run(0, 15)], replace(ONE_GPU, gpus_by_host=[2]))
    assert sorted(endings(result)[:2]) == [Ending.OUTRAN, Ending.PAUSED]


def test_a_task_of_two_gpus_is_not_paused():
    result = replay_until_marker([make_run(0, 15, gpus=2)], replace(ONE_GPU, gpus_by_host=[2], keep_paused=2))
    assert endings(result) == [Ending.OUTRAN]


def test_a_failed_pause_loses_all_pieces(monkeypatch):
    failures = iter([False, True, False, False])
    monkeypatch.setattr(Pauses, "draw_failure", lambda pauses: next(failures))
    result = replay_until_marker([make_run(0, 25)])
    assert endings(result)[:2] == [Ending.INTERRUPTED, Ending.OUTRAN]
    assert result.figures["lost"] == pytest.approx(20 / 40, abs=0.01)
    assert result.site.tasks["0"].restarts == 1
    assert result.site.tasks["0"].saved_seconds < 20 * HOUR


def test_a_task_that_has_no_place_a_week_after_its_pause_loses_its_pieces():
    def lend_only_once(site, rules):
        site.call_at(
            site.now + 9 * HOUR, lambda: site.update_host(replace(site.fleet["host 1"].host, users=frozenset()))
        )
        return policies.FOR_LENT_TIME["default"](site, rules)

    result = replay([make_run(0, 25), make_run(8 * 24, 1, gpus=9)], ONE_GPU, lend_only_once, ignore_progress)
    assert endings(result) == [Ending.INTERRUPTED]
    assert result.figures["goodput"] == 0
    assert result.site.fleet["host 1"].free_pause_mib == 1


def test_a_reclaim_pauses_a_task_and_its_time_is_not_lent():
    result = replay_until_marker([make_run(0, 100)], replace(ONE_GPU, reclaims_per_week=20))
    assert set(endings(result)) <= {Ending.PAUSED, Ending.RUNNING}
    assert result.figures["lent_gpu_hours"] < 30
    assert result.figures["goodput"] > 0.9
    assert result.figures["owner_seconds_used"] == 0


def test_the_seed_decides_the_reclaims():
    def lent_hours(seed):
        scene = replace(ONE_GPU, reclaims_per_week=20, seed=seed)
        return replay_until_marker([make_run(0, 1)], scene).figures["lent_gpu_hours"]

    assert lent_hours(seed=1) == lent_hours(seed=1)
    assert lent_hours(seed=1) != lent_hours(seed=2)


@pytest.mark.parametrize(
    "troubles", [{}, {"reclaims_per_week": 5, "failed_pause_share": 0.3, "resumable_share": 0.1, "standby_tasks": 2}]
)
def test_pausing_breaks_no_promise_and_takes_no_time_from_owners(troubles):
    scene = Scene([2, 2], "19:00-08:00; Sat-Sun", keep_paused=2, **troubles)
    result = replay(runs_of_three_users(), scene, "default", ignore_progress)
    assert Ending.PAUSED in endings(result)
    assert result.figures["broken_promises"] == 0
    assert result.figures["owner_seconds_used"] == 0


@pytest.mark.parametrize(("room", "verb"), [(0, "would raise"), (1, "raises")])
def test_an_owner_is_told_what_setting_memory_aside_gains(room, verb):
    runs = [make_run(0, 25), END_MARKER]
    result = replay(runs, replace(ONE_GPU, keep_paused=room), "default", ignore_progress)
    sentence = pause_gain.describe(runs, [result], ignore_progress)
    assert f"for 1 paused task on each host {verb} goodput from 0.0% to 62.5%" in sentence


def test_a_report_draws_paused_pieces():
    page = report.page("history.csv", {"default": replay_until_marker([make_run(0, 25)])})
    assert page.count('<rect class="paused"') == 2
