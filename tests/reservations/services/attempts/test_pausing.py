"""Booking, pausing and going on, with a host that only speaks the protocol."""

import re
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from gputide.core.pausing import MAX_UNBOOKED_SECONDS
from gputide.core.units import DAY, HOUR
from reservations.models import PastRun, Reservation
from reservations.services.agents import sessions
from reservations.services.periodic import sweep
from tests.reservations.cast import GPU_MEMORY_MIB, Person, plan, seconds_until

PAUSE_SECONDS = 40
MEMORY_MIB = 4096
# This is room for one task that has not been measured yet.
ROOM_MIB = GPU_MEMORY_MIB + MEMORY_MIB
PAUSING = {"room_mib": ROOM_MIB, "seconds": PAUSE_SECONDS}
NIGHT_SECONDS = 13 * HOUR
LONG = {"time_seconds": 31 * HOUR, "memory_mib": MEMORY_MIB}


def lend_nights(machine, count=4):
    for night in range(count):
        machine.lend(start=night * DAY - 60, end=night * DAY + NIGHT_SECONDS)


@pytest.fixture
def lab(world):
    machine = world.machine(lend=False, models=["RTX 4090"] * 2, pausing=PAUSING)
    lend_nights(machine)
    return machine


def start(machine, task):
    token = machine.start(task)
    machine.attempts[task.id]["attempt"] = task["attempt"]
    return token


def pause(machine, task, paused_mib=5000):
    """As a real host does, this goes on reporting the pause after the server has heard of it."""
    machine.end(task, exit_code=None, stopped=True, paused_mib=paused_mib)
    report = machine.attempts[task.id]
    assert machine.post(f"attempts/{report['token']}/finish", {"report": report}).status_code == 200
    plan()


def run_to_its_stop(world, machine, task):
    world.jump(max(0, seconds_until(task["planned_start"])))
    token = start(machine, task)
    world.jump(seconds_until(task["reserved_until"]))
    return token


def notice_titles(world):
    return [notice["title"] for notice in world.borrower.ok("GET", "notices/")["results"]]


@pytest.fixture
def paused(world, lab):
    task = world.borrower.book(**LONG)
    run_to_its_stop(world, lab, task)
    pause(lab, task)
    return task


def test_the_quote_shows_the_nights_and_the_real_finish(world, clock):
    clock.move_to(datetime(2031, 3, 3, 19, tzinfo=UTC))
    lend_nights(world.machine(lend=False, pausing=PAUSING))
    quote = world.borrower.quote(**LONG)
    assert quote["message"].startswith("It takes 31 hours, over 3 nights.")
    assert len(quote["pieces"]) == 3
    assert seconds_until(quote["expected_end"]) == pytest.approx(2 * DAY + 5 * HOUR, abs=600)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pause": False}, "it asks not to be"),
        ({"requeue": False}, "it must not be requeued"),
        ({"gpus": 2}, "it does not have exactly one whole GPU"),
        ({"signal": {"name": "USR1", "lead_seconds": 60}}, "it asks for a signal"),
    ],
    ids=str,
)
def test_these_tasks_are_never_paused(world, lab, fields, cause):
    quote = world.borrower.quote(**LONG, **fields)
    assert quote["reason"] == "too_long"
    assert f"It cannot be paused between stretches, since {cause}" in quote["message"]
    task = world.borrower.book(**fields)
    start(lab, task)
    assert lab.assignment(task).grant.pause_seconds == 0


def test_a_task_with_an_exact_time_is_never_paused(world, lab):
    task = world.borrower.book(start_at=timezone.now().isoformat())
    start(lab, task)
    assert lab.assignment(task).grant.pause_seconds == 0


def test_an_agent_that_offers_no_pausing_is_never_asked_to(world):
    older = world.machine()
    task = world.borrower.book()
    start(older, task)
    assert older.assignment(task).grant.pause_seconds == 0


def test_the_pause_and_the_grace_both_fit_in_lent_time(world, lab):
    task = world.borrower.book(**LONG)
    start(lab, task)
    grant = lab.assignment(task).grant
    assert grant.kill_by - grant.stop_by == PAUSE_SECONDS + grant.grace_seconds
    assert grant.kill_by < timezone.now().timestamp() + NIGHT_SECONDS


def test_the_room_is_no_part_of_the_memory_for_running_tasks(lab):
    assert lab.get()["memory_mib"] == lab.get()["total_memory_mib"] - ROOM_MIB


def test_room_is_promised_once_and_other_tasks_are_told_to_leave_it(world, lab):
    world.borrower.book(**LONG)
    second = world.borrower.book(**LONG)
    assert second["state"] == "pending"
    assert "other tasks have all the room" in second["message"]

    short = world.borrower.book()
    start(lab, short)
    assert lab.assignment(short).grant.pause_mib_of_later_tasks == ROOM_MIB


def test_a_paused_task_is_promised_its_own_card_for_the_next_night(world, lab):
    task = world.borrower.book(**LONG)
    gpu_uuids = task["gpu_uuids"]
    run_to_its_stop(world, lab, task)
    idle_elsewhere = world.machine("other", pausing=PAUSING)
    pause(lab, task)
    assert task.status == ("scheduled", "paused")
    assert task["gpu_uuids"] == gpu_uuids
    assert seconds_until(task["planned_start"]) == pytest.approx(DAY - NIGHT_SECONDS, abs=200)
    assert idle_elsewhere.assignment(task) is None


def test_the_borrower_is_told_once_when_it_goes_on(world, lab, paused):
    world.wait(30)
    (notice,) = [notice for notice in world.borrower.ok("GET", "notices/")["results"] if "paused" in notice["title"]]
    assert notice["body"].startswith("Paused on lab. It goes on there")


def test_the_pages_say_paused(world, lab, paused):
    assert ">paused<" in world.borrower.browser().get(f"/tasks/{paused.id}/").text
    assert "Paused after" in world.borrower.browser().get(f"/tasks/{paused.id}/").text
    assert "this piece by" in world.borrower.browser().get("/tasks/").text
    assert f"bo, task {paused.id}, 4.9 GiB" in world.owner.browser().get(f"/hosts/{lab.id}/").text


def test_all_pieces_have_one_token_and_count_as_one_run_without_the_pauses(world, lab):
    task = world.borrower.book(**LONG)
    tokens = set()
    for _ in range(2):
        tokens.add(run_to_its_stop(world, lab, task))
        pause(lab, task)
    world.jump(seconds_until(task["planned_start"]))
    tokens.add(start(lab, task))
    assert lab.assignment(task).grant.is_last
    world.jump(HOUR)
    lab.finish(task)

    assert task["state"] == "completed"
    assert len(tokens) == 1
    expected_seconds = pytest.approx(2 * NIGHT_SECONDS + HOUR, abs=400)
    assert PastRun.objects.get().run_seconds == expected_seconds
    assert sum(piece.charged_gpu_seconds for piece in Reservation.objects.all()) == expected_seconds


def test_a_repeated_report_of_the_pause_does_not_end_the_next_piece(world, lab, paused):
    report = lab.attempts[paused.id]
    world.jump(seconds_until(paused["planned_start"]))
    assert lab.ask_for_grant(lab.assignment(paused)).status_code == 200
    lab.beat()
    lab.post(f"attempts/{report['token']}/finish", {"report": report})
    assert paused["state"] == "starting"


def test_a_session_is_warned_of_the_pause_and_closed_with_a_message(world, lab):
    lab.report["sessions"] = True
    task = world.borrower.book(**LONG)
    start(lab, task)
    token = world.borrower.user.tokens.get()
    row = Reservation.objects.get().task
    permit = sessions.request(world.borrower.user, row, "", token=token, browser_session_key=None)
    world.jump(seconds_until(task["reserved_until"]) - 60)
    (standing,) = sessions.check([permit])
    ((_, warning),) = standing.notices
    assert warning.startswith("This piece of the task ends in")

    pause(lab, task)
    (standing,) = sessions.check([permit])
    assert standing.end.startswith("The task has been paused.")


def test_with_no_lent_time_it_is_kept_for_a_week_and_then_starts_again(world):
    lab = world.machine(pausing=PAUSING)
    task = world.borrower.book(time_seconds=2 * HOUR)
    token = start(lab, task)
    world.jump(HOUR)
    for window_id in world.owner.listed("windows/", "id"):
        world.owner.ok("DELETE", f"windows/{window_id}/")
    pause(lab, task)
    assert task.status == ("pending", "paused")
    assert lab.beat().paused_tokens == [token]

    world.jump(MAX_UNBOOKED_SECONDS + 1)
    sweep.sweep()
    assert task.status == ("pending", "pause_lost")
    assert lab.beat().paused_tokens == []


def test_a_pause_that_the_host_has_lost_costs_no_quota(world, lab, paused):
    old_token = lab.attempts.pop(paused.id)["token"]
    lab.beat()
    assert "pause_lost" in paused.events
    assert any("has lost its paused work" in title for title in notice_titles(world))
    assert paused["saved_seconds"] == 0
    assert Reservation.objects.get(stage="closed").charged_gpu_seconds == 0
    assert paused.status == ("scheduled", "booked")
    assert Reservation.objects.get(stage="planned").token != old_token


def test_a_pause_that_fails_in_a_later_piece_loses_all_pieces(world, lab, paused):
    run_to_its_stop(world, lab, paused)
    lab.finish(paused, 143, stopped=True, pause_failure="It took too long.", is_unpausable=True)
    assert "pause_lost" in paused.events
    assert paused["saved_seconds"] == 0
    assert paused.status == ("pending", "too_long")
    assert sum(piece.charged_gpu_seconds for piece in Reservation.objects.all()) == 0


def test_the_owner_sees_and_ends_a_paused_task(world, lab, paused):
    (listed,) = world.owner.ok("GET", f"{lab.path}paused/")["results"]
    assert listed["task"] == paused.id
    assert listed["memory_mib"] == 5000
    assert Person("sam").refused("DELETE", f"{lab.path}paused/{paused.id}/")[0] == 403

    world.owner.browser().post(f"/hosts/{lab.id}/paused/{paused.id}/end/", {"confirmed": "1"})
    assert paused.status == ("pending", "pause_lost")
    assert lab.beat().paused_tokens == []
    assert world.owner.refused("DELETE", f"{lab.path}paused/{paused.id}/") == (409, "not_paused")


def test_a_cancelled_task_is_not_kept_paused(world, lab, paused):
    world.borrower.ok("POST", f"{paused.path}cancel/")
    assert paused["message"].startswith("Cancelled while it was paused.")
    sweep.sweep()
    assert lab.beat().paused_tokens == []


def test_a_task_whose_host_is_removed_starts_again_elsewhere(world, lab, paused):
    other = world.machine("other", lend=False, pausing=PAUSING)
    lend_nights(other)
    world.owner.ok("DELETE", lab.path)
    sweep.sweep()
    plan()
    assert paused["host"] == other.id


def test_extending_a_paused_task_raises_its_limit(world, lab, paused):
    world.borrower.ok("POST", f"{paused.path}extend/", {"seconds": HOUR})
    assert paused["time_seconds"] == 32 * HOUR


def test_an_owner_hears_why_nothing_can_be_paused(world):
    world.machine(pausing={"room_mib": ROOM_MIB, "obstacle": "The agent is not root."})
    (body,) = world.owner.listed("notices/", "body")
    assert body.endswith("none can be paused. The agent is not root.")


@pytest.fixture
def paused_resumable(world, lab):
    task = world.borrower.book(**LONG, resumable=True)
    run_to_its_stop(world, lab, task)
    assert lab.assignment(task).grant.pause_mib_of_later_tasks == ROOM_MIB // 2
    lab.send_files(task, {"checkpoint": b"step 1"})
    pause(lab, task)
    return task


def test_a_resumable_task_stays_paused_while_nothing_is_sooner(world, lab, paused_resumable):
    sweep.sweep()
    assert paused_resumable.status == ("scheduled", "paused")


def test_a_resumable_task_goes_on_from_its_files_where_that_is_sooner(world, lab, paused_resumable):
    other = world.machine("other", lend=False)
    other.lend(end=20 * HOUR)
    sweep.sweep()
    plan()
    assert paused_resumable["host"] == other.id
    assert paused_resumable["saved_seconds"] == pytest.approx(NIGHT_SECONDS, abs=200)
    assert lab.beat().paused_tokens == []


def test_a_silent_host_is_waited_for_while_it_has_a_task_in_pieces(world, lab, paused):
    world.jump(seconds_until(paused["planned_start"]))
    start(lab, paused)
    lab.connected = False
    world.wait(400)
    assert paused["state"] == "running"


def test_a_restore_that_is_put_off_is_tried_ever_later_and_at_last_given_up(world, lab, paused):
    waits = []
    while "pause_lost" not in paused.events:
        world.jump(seconds_until(paused["planned_start"]))
        assert lab.ask_for_grant(lab.assignment(paused)).status_code == 200
        lab.attempts[paused.id] |= {"attempt": paused["attempt"], "started_at": None}
        pause(lab, paused)
        waits.append(seconds_until(paused["planned_start"]))
        sweep.sweep()
    assert waits[:3] == pytest.approx([5, 10, 20], abs=0.01)
    assert len(waits) == 15


def test_a_task_that_is_too_large_for_one_hosts_room_tries_another(world, lab):
    task = world.borrower.book(**LONG)
    other = world.machine("other", lend=False, pausing=PAUSING)
    lend_nights(other, count=5)
    run_to_its_stop(world, lab, task)
    lab.finish(task, 143, stopped=True, pause_failure="It would take too much.", is_too_large_to_pause=True)
    assert task["host"] == other.id


def test_a_piece_of_which_a_restored_database_knows_nothing_is_not_kept(world, lab, paused):
    lab.attempts[paused.id] = {"token": lab.attempts[paused.id]["token"], "attempt": 2, "started_at": 1}
    assert lab.beat().paused_tokens == []


@pytest.mark.parametrize(
    ("reclaim", "is_paused"),
    [
        ({"mode": "notice", "notice_seconds": 300}, True),
        ({"mode": "notice", "notice_seconds": 5}, False),
        ({"mode": "now"}, False),
    ],
    ids=str,
)
def test_owner_and_borrower_are_told_whether_a_reclaim_leaves_time_to_pause(world, lab, reclaim, is_paused):
    task = world.borrower.book(**LONG)
    start(lab, task)
    (affected,) = world.owner.ok("POST", f"{lab.path}reclaim/", reclaim | {"dry_run": True})["tasks"]
    assert affected["paused"] == is_paused

    world.owner.ok("POST", f"{lab.path}reclaim/", reclaim)
    assert ("will be paused early" in task["message"]) == is_paused
    assert any("is about to be paused" in title for title in notice_titles(world)) == is_paused


def test_a_reclaim_shows_that_a_paused_task_stays_paused(world, lab, paused):
    reclaim = {"mode": "now", "until": paused["reserved_until"], "dry_run": True}
    (affected,) = world.owner.ok("POST", f"{lab.path}reclaim/", reclaim)["tasks"]
    assert affected["paused"]
    assert not affected["running"]


def test_the_booking_page_can_forbid_pausing(world, lab):
    form = {"command": "python train.py", "gpus": 1, "never_pause": "on"}
    world.borrower.browser().post("/book/", form)
    (task,) = world.borrower.ok("GET", "tasks/")["results"]
    assert task["pause"] is False


def test_the_page_gives_no_seconds_for_a_time_that_is_kept_to_the_minute(world, lab, paused):
    world.jump(seconds_until(paused["planned_start"]) - 120)
    page = world.borrower.browser().get(f"/tasks/{paused.id}/").text
    assert re.search(r"It goes on there \w+ \d\d:\d\d\.", page)
