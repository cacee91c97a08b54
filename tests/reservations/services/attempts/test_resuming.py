"""Resumable tasks, which run in several pieces."""

import pytest

from gputide.core import manifests
from gputide.core.units import HOUR
from reservations.models import PastRun
from tests.reservations.cast import later, seconds_until, task_body


@pytest.fixture
def alternating_hosts(world):
    """Two hosts that take turns to be lent for an hour. A task can run for 3,560 seconds of each turn."""
    machines = [world.machine(name, lend=False) for name in ("a", "b")]
    for number in range(4):
        machines[number % 2].lend(2 * number * HOUR, (2 * number + 1) * HOUR)
    return machines


def run_piece(world, machine, task, files=None, deleted=(), **report):
    """Run a task's next piece for all of its reserved time. Unless `report` says otherwise, it is then stopped."""
    world.jump(max(0, seconds_until(task["planned_start"])))
    machine.start(task)
    world.jump(seconds_until(task["reserved_until"]))
    if files is not None:
        machine.send_files(task, files, deleted)
    report = {"exit_code": 143, "stopped": True} | report
    machine.finish(task, **report)


def test_the_quote_shows_the_pieces_and_the_expected_finish(alternating_hosts, bo):
    assert bo.quote(time_seconds=8000)["reason"] == "too_long"

    quote = bo.quote(time_seconds=8000, resumable=True)
    pieces = [
        (piece["host_name"], seconds_until(piece["start"]), seconds_until(piece["end"])) for piece in quote["pieces"]
    ]
    assert pieces == [("a", 0, 3565), ("b", 2 * HOUR, 2 * HOUR + 3565), ("a", 4 * HOUR, 4 * HOUR + 885)]
    assert seconds_until(quote["expected_end"]) == pytest.approx(4 * HOUR + 880)
    assert bo.quote(time_seconds=20000, resumable=True)["expected_end"] is None
    assert bo.quote(time_seconds=8000, resumable=True, deadline=later(3 * HOUR))["reason"] == "deadline"


def test_the_next_piece_gets_the_folder_the_arguments_and_what_is_left_of_the_time(
    world, alternating_hosts, bo, tmp_path
):
    host_a, host_b = alternating_hosts
    task = bo.book(time_seconds=8000, resumable=True, resume_args=["--resume", "last"])
    assert host_a.assignment(task).command == ["python", "train.py"]

    run_piece(world, host_a, task, {"epoch1": b"1", "kept": b"k", "gputide-half-written/x": b"?"})
    assert task["state"] == "scheduled"
    assert task["host_name"] == "b"
    assert task["saved_seconds"] == 3560

    run_piece(world, host_b, task, {"epoch2": b"2"}, deleted=["epoch1", "input"])

    world.jump(HOUR)
    third = host_a.assignment(task)
    assert third.command[2:] == ["--resume", "last"]
    assert third.attempt == 3
    assert task["prediction"]["reserved_seconds"] == 880

    saved_route = f"/agent/v1/attempts/{third.token}/changes/saved"
    saved = manifests.decode(host_a.http.get(saved_route).getvalue())
    kind_by_path = {entry.path: entry.kind for entry in saved}
    assert kind_by_path == {"epoch1": "deleted", "input": "deleted", "epoch2": "file", "kept": "file"}
    assert host_b.http.get(saved_route).status_code == 409

    run_piece(world, host_a, task, {"state": b"1"})
    assert task.status == ("timeout", "time_limit")
    assert list(PastRun.objects.values_list("run_seconds", flat=True)) == [8000]


def test_pieces_are_no_restarts_but_attempts_that_save_nothing_are(world, bo):
    lab = world.machine(lend=False)
    for number in range(10):
        lab.lend(1000 * number, 1000 * number + 500)
    task = bo.book(time_seconds=9000, resumable=True)
    for _ in range(5):
        run_piece(world, lab, task, {"state": b"1"})
    assert task["state"] == "scheduled"

    for _ in range(4):
        run_piece(world, lab, task, lost=True)
    assert task.status == ("preempted", "host_lost")
    assert task["saved_seconds"] == 5 * 460


def test_a_piece_that_saves_nothing_is_followed_by_a_longer_one_and_not_for_ever(world, bo):
    lab = world.machine(lend=False)
    for start, seconds in [(0, 200), (1000, 200), (2000, 1000), (4000, 1000), (6000, 1000), (8000, 1000)]:
        lab.lend(start, start + seconds)
    task = bo.book(time_seconds=9000, resumable=True)
    run_piece(world, lab, task, {"gputide-half-written/state": b"?"})
    assert task["prediction"]["reserved_seconds"] == 960

    for _ in range(3):
        run_piece(world, lab, task, {})
    assert task.status == ("timeout", "nothing_saved")


def test_a_task_that_exits_after_its_last_warning_gets_the_rest_of_its_time_unwarned(world, lab, bo):
    task = bo.book(time_seconds=600, resumable=True, signal={"name": "USR1", "lead_seconds": 120})
    lab.start(task)
    world.jump(500)
    lab.send_files(task, {"state": b"1"})
    lab.finish(task, warned=True)
    assert lab.assignment(task).signal == ""
    assert task["prediction"]["reserved_seconds"] == 100


def test_extending_raises_the_time_of_all_pieces_even_at_the_end_of_a_window(world, alternating_hosts, bo):
    task = bo.book(time_seconds=3560, resumable=True)
    extended = bo.ok("POST", f"{task.path}extend/", {"seconds": 100})
    assert extended["time_seconds"] == 3660

    run_piece(world, alternating_hosts[0], task, {"state": b"1"})
    assert task["host_name"] == "b"
    assert task["prediction"]["reserved_seconds"] == 100


@pytest.mark.parametrize(
    ("resumable", "exit_code", "state"),
    [(True, 0, "scheduled"), (True, 85, "scheduled"), (True, 1, "failed"), (False, 0, "completed")],
)
def test_exiting_on_the_warning_ends_only_the_piece(world, alternating_hosts, bo, resumable, exit_code, state):
    task = bo.book(
        time_seconds=8000 if resumable else 600, resumable=resumable, signal={"name": "sigusr1", "lead_seconds": 120}
    )
    assignment = alternating_hosts[0].assignment(task)
    assert assignment.signal == "USR1"
    assert assignment.signal_lead_seconds == 120

    run_piece(world, alternating_hosts[0], task, {"state": b"1"}, stopped=False, warned=True, exit_code=exit_code)
    assert task["state"] == state


def test_a_task_runs_on_before_its_warning_is_due(world, lab, bo):
    task = bo.book(time_seconds=None, signal={"name": "USR1", "lead_seconds": 600})
    lab.start(task)
    world.jump(HOUR - 635)
    world.wait(20)
    assert seconds_until(task["reserved_until"]) > 1000


@pytest.mark.parametrize(
    ("fields", "blamed"),
    [
        ({"resume_args": ["--resume"]}, "resume_args"),
        ({"resumable": True, "start_at": "2027-03-01T13:00:00Z"}, "start_at"),
        ({"resumable": True, "resume_args": ["-r"], "command": ["bash", "-c", "python train.py"]}, "resume_args"),
        ({"signal": {"name": "KILL"}}, "signal"),
        ({"signal": {"name": "USR1", "lead_seconds": 600}}, "signal"),
        ({"gpu_share_mib": 100, "gpus": 2}, "gpu_share_mib"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(lab, bo, fields, blamed):
    response = bo.call("POST", "tasks/", task_body(**fields))
    assert response.status_code == 400

    first_field, *_ = response.json()["errors"]
    assert first_field.split(".")[0] == blamed
