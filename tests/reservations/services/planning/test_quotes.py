"""What quotes say and promise."""

from tests.reservations.cast import later, seconds_until, task_body


def test_with_no_history_the_quote_says_so_and_books_the_default(lab, bo):
    quote = bo.quote(time_seconds=None)
    assert quote["prediction"] == {
        "basis": "no_history",
        "reserved_seconds": 3600,
        "runs": 0,
        "expected_seconds": None,
        "chance": None,
        "coefficient": None,
    }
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
    assert bo.refused("POST", "tasks/", task_body(latest_start=later(900))) == (409, "starts_too_late")


def test_a_deadline_that_cannot_be_met_is_explained_with_what_would_fit(world, bo):
    world.machine(lend=False).lend(1000, 9000)
    quote = bo.quote(deadline=later(100))
    assert quote["fits"] is False
    assert quote["reason"] == "deadline"
    assert quote["promised_start"] is None
    assert seconds_until(quote["alternatives"][0]["planned_start"]) == 1000

    task = bo.book(deadline=later(100))
    world.wait(130)
    assert task.status == ("failed", "expired")


def test_what_would_fit_in_place_of_an_exact_time_is_promised_no_earlier_than_it_starts(lab, bo):
    bo.book()
    (alternative,) = bo.quote(start_at=later(60))["alternatives"]
    assert alternative["promised_start"] >= alternative["planned_start"]
