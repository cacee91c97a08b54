"""Borrowers asking for more time."""

import pytest

from reservations.models import Claim
from tests.reservations.cast import seconds_until


def test_extending_moves_waiting_tasks_within_their_promises(lab, bo):
    running = bo.book()
    behind = bo.book()
    lab.start(running)
    before = behind.get()
    extended = bo.ok("POST", f"{running.path}extend/", {"seconds": 300})
    assert seconds_until(extended["reserved_until"]) == 900
    assert seconds_until(behind["planned_start"]) == seconds_until(before["planned_start"]) + 300
    assert behind["promised_start"] == before["promised_start"]
    assert lab.assignment(running).grant.run_seconds == 900
    assert running["time_seconds"] == 900


@pytest.mark.parametrize("in_the_way", [{}, {"start_at": "2027-03-01T12:12Z"}])
def test_extending_into_a_promise_that_cannot_move_changes_nothing(lab, bo, in_the_way):
    running = bo.book()
    behind = bo.book(**in_the_way)
    lab.start(running)

    def observe():
        return {
            "running": running.get(),
            "behind": behind.get(),
            "assignment": lab.assignment(running),
            "claims": list(Claim.objects.order_by("pk").values()),
        }

    before = observe()
    assert bo.refused("POST", f"{running.path}extend/", {"seconds": 600}) == (409, "no_room")
    assert observe() == before


def test_extending_stops_at_the_end_of_lent_time_and_says_how_much_is_left(world, bo):
    world.machine(lend=False).lend(0, 1000)
    task = bo.book()
    assert "extended by 6 minutes" in bo.refusal_detail("POST", f"{task.path}extend/", {"seconds": 361})

    extended = bo.ok("POST", f"{task.path}extend/", {"seconds": 360})
    assert extended["prediction"]["reserved_seconds"] == 960
