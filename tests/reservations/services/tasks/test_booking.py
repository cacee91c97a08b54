import pytest
from django.db import IntegrityError, transaction

from reservations.models import Claim, Task
from reservations.services.planning import passes
from reservations.services.prediction import estimates
from tests.reservations.cast import Booked, body, later, plan, seconds_until


def test_a_task_is_stored_as_pending_and_then_gets_what_its_quote_said(lab, bo):
    quote = bo.quote()
    assert Task.objects.count() == 0
    created = bo.ok("POST", "tasks/", body())
    assert (created["state"], created["promised_start"]) == ("pending", None)
    plan()
    task = Booked(bo, created["id"]).get()
    shared = ("host", "planned_start", "promised_start", "reserved_until", "prediction")
    assert {name: task[name] for name in shared} == {name: quote[name] for name in shared}


def test_with_no_history_the_quote_says_so_and_books_the_default(lab, bo):
    quote = bo.quote(time_seconds=None)
    unknown = {"expected_seconds": None, "chance": None}
    assert quote["prediction"] == {"basis": "no_history", "reserved_seconds": 3600, "runs": 0} | unknown
    assert quote["expected_end"] is None
    assert "no history" in quote["message"]


def test_the_default_shrinks_to_fit_a_short_window_and_a_cap(world, bo):
    world.machine(lend=False).lend(0, 1200)
    assert bo.quote(time_seconds=None)["prediction"]["reserved_seconds"] == 1160
    assert bo.quote(time_seconds=None, max_time_seconds=100)["prediction"]["reserved_seconds"] == 100


def test_the_promise_is_the_plan_plus_launch_and_half_the_wait(world, bo):
    world.machine(lend=False).lend(1000, 9000)
    assert seconds_until(bo.book()["promised_start"]) == 1000 + 5 + 500
    assert seconds_until(bo.book(not_before=later(5000))["promised_start"]) == 5005


def test_a_promise_stays_within_the_latest_start_and_the_deadline(world, bo):
    world.machine(lend=False).lend(1000, 9000)
    assert seconds_until(bo.quote(latest_start=later(1100))["promised_start"]) == 1100
    assert seconds_until(bo.quote(deadline=later(1700))["promised_start"]) == 1100
    assert bo.refused("POST", "tasks/", body(latest_start=later(900))) == (409, "starts_too_late")


def test_a_deadline_that_cannot_be_met_is_explained_with_what_would_fit(world, bo):
    world.machine(lend=False).lend(1000, 9000)
    quote = bo.quote(deadline=later(100))
    assert (quote["fits"], quote["reason"], quote["promised_start"]) == (False, "deadline", None)
    assert seconds_until(quote["alternatives"][0]["planned_start"]) == 1000
    task = bo.book(deadline=later(100))
    world.wait(130)
    assert task.status == ("failed", "expired")


def test_exact_bookings_stand_back_to_back_but_never_overlap(lab, bo, owner):
    owner.ok("PATCH", lab.path, {"turnover_seconds": 0})
    hour = {"time_seconds": 3600, "grace_seconds": 0}
    assert bo.book(start_at=later(3600), **hour)["state"] == "scheduled"
    assert bo.book(start_at=later(7200), **hour)["state"] == "scheduled"
    assert bo.refused("POST", "tasks/", body(start_at=later(10799), **hour)) == (409, "slot_taken")
    assert Task.objects.count() == 2


def test_an_exact_time_beyond_the_horizon_is_booked_once_it_comes_in_reach(world, bo):
    world.machine(lend=False).lend(0, 30 * 86400)
    task = bo.book(start_at=later(20 * 86400))
    assert (task["reason"], task["promised_start"]) == ("beyond_horizon", None)
    world.jump(7 * 86400)
    plan()
    assert task["planned_start"] == task["start_at"]


@pytest.mark.parametrize(
    ("need", "code"),
    [({"gpus": 2}, "gpu_count"), ({"gpu_model": "H100"}, "gpu_model"), ({"network": True}, "network")],
)
def test_a_task_that_no_host_could_ever_run_is_refused(lab, bo, need, code):
    assert bo.refused("POST", "tasks/", body(**need)) == (422, code)
    assert (bo.quote(**need)["reason"], bo.quote(**need)["runnable"]) == (code, False)


def test_a_task_waits_with_its_reason_until_time_is_lent(world, bo):
    lab = world.machine(lend=False)
    task = bo.book()
    assert task.status == ("pending", "no_lent_time")
    lab.lend(0, 300)
    assert task.status == ("pending", "too_long")
    lab.lend(300, 900)
    assert task["state"] == "scheduled"


def test_waiting_tasks_move_up_when_one_ends_early_but_exact_ones_stay(world, lab, bo):
    first, second, exact = bo.book(), bo.book(), bo.book(start_at=later(5000))
    promised = second["promised_start"]
    lab.start(first)
    world.jump(10)
    lab.end(first)
    assert (seconds_until(second["planned_start"]), second["promised_start"]) == (0, promised)
    assert seconds_until(exact["planned_start"]) == 4990


def test_a_waiting_task_moves_to_a_new_host_of_a_new_kind(world, lab, bo):
    bo.book()
    waiting = bo.book()
    other = world.machine("other", models=["A100"])
    assert (waiting["host"], lab.assignment(waiting)) == (other.id, None)


def test_extending_moves_waiting_tasks_within_their_promises(lab, bo):
    running, behind = bo.book(), bo.book()
    lab.start(running)
    before = behind.get()
    assert seconds_until(bo.ok("POST", f"{running.path}extend/", {"seconds": 300})["reserved_until"]) == 900
    assert seconds_until(behind["planned_start"]) == seconds_until(before["planned_start"]) + 300
    assert behind["promised_start"] == before["promised_start"]
    assert (lab.assignment(running).grant.run_seconds, running["time_seconds"]) == (900, 900)


@pytest.mark.parametrize("in_the_way", [{}, {"start_at": "2027-03-01T12:12Z"}])
def test_extending_into_a_promise_that_cannot_move_changes_nothing(lab, bo, in_the_way):
    running, behind = bo.book(), bo.book(**in_the_way)
    lab.start(running)
    before = (running.get(), behind.get(), lab.assignment(running), list(Claim.objects.values()))
    assert bo.refused("POST", f"{running.path}extend/", {"seconds": 600}) == (409, "no_room")
    assert (running.get(), behind.get(), lab.assignment(running), list(Claim.objects.values())) == before


def test_extending_stops_at_the_end_of_lent_time_and_says_how_much_is_left(world, bo):
    world.machine(lend=False).lend(0, 1000)
    task = bo.book()
    assert "extended by 6 minutes" in bo.call("POST", f"{task.path}extend/", {"seconds": 361}).json()["detail"]
    assert bo.ok("POST", f"{task.path}extend/", {"seconds": 360})["prediction"]["reserved_seconds"] == 960


def test_cancelling_gives_the_place_to_the_next_task(lab, bo):
    first, second = bo.book(), bo.book()
    assignment = lab.assignment(first)
    assert bo.ok("POST", f"{first.path}cancel/")["state"] == "cancelled"
    plan()
    assert seconds_until(second["planned_start"]) == 0
    assert lab.ask_for_grant(assignment).status_code == 409
    assert bo.ok("POST", f"{first.path}cancel/")["state"] == "cancelled"


@pytest.mark.parametrize("meanwhile", ["cancel", "taken", "withdrawn"])
def test_a_plan_is_checked_again_when_it_is_applied(lab, bo, monkeypatch, meanwhile):
    task = Booked(bo, bo.ok("POST", "tasks/", body())["id"])
    interference = {
        "cancel": lambda: bo.ok("POST", f"{task.path}cancel/"),
        "taken": lambda: bo.ok("POST", "tasks/", body(start_at=later(100))),
        "withdrawn": lambda: lab.owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"}),
    }
    forecasts = estimates.forecasts

    def interfere_after_the_snapshot(*arguments):
        monkeypatch.undo()
        interference[meanwhile]()
        return forecasts(*arguments)

    monkeypatch.setattr(estimates, "forecasts", interfere_after_the_snapshot)
    passes.plan()
    assert task["planned_start"] is None
    assert task["state"] == ("cancelled" if meanwhile == "cancel" else "pending")


@pytest.mark.parametrize("write", ["insert", "update"])
def test_the_database_itself_refuses_an_overlap(lab, bo, write):
    bo.book()
    bo.book()
    first, second = Claim.objects.order_by("starts_at")
    second.starts_at = first.starts_at
    second.pk = None if write == "insert" else second.pk
    with pytest.raises(IntegrityError, match="claim_no_overlap"), transaction.atomic():
        second.save()


def test_what_would_fit_in_place_of_an_exact_time_is_promised_no_earlier_than_it_starts(lab, bo):
    bo.book()
    (other,) = bo.quote(start_at=later(60))["alternatives"]
    assert other["promised_start"] >= other["planned_start"]
