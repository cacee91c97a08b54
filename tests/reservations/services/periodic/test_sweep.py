"""What the sweep does about silent hosts and missed starts."""

from gputide.core.units import DAY
from tests.reservations.cast import later
from tests.support.archives import tar


def test_an_exact_booking_that_is_missed_is_preempted(world, lab, bo):
    task = bo.book(start_at=later(100))
    world.jump(200)
    world.wait(10)
    assert task["state"] == "preempted"


def test_a_minute_of_silence_costs_a_running_task_nothing(world, lab, bo):
    task = bo.book()
    lab.start(task)
    lab.connected = False
    world.wait(60)
    assert lab.get()["status"] == "offline"
    assert task["state"] == "running"

    lab.finish(task)
    assert lab.get()["status"] == "online"
    assert task["state"] == "completed"
    assert task["attempt"] == 1


def test_a_silent_hosts_task_is_booked_again_and_its_late_report_changes_nothing(world, lab, bo):
    task = bo.book(time_seconds=3600)
    old_token = lab.start(task)
    spare = world.machine("spare")
    lab.connected = False
    world.wait(310)
    spare.start(task)

    assert lab.assignment(task) is None
    assert lab.put(f"attempts/{old_token}/log?offset=0", b"late").status_code == 409
    assert lab.put(f"attempts/{old_token}/outputs", tar({"late": b""})).status_code == 409
    assert lab.finish(task, 1).status_code == 409
    assert task["state"] == "running"
    assert task["host"] == spare.id
    assert task["attempt"] == 2
    assert task.log().content == b""
    assert bo.book()["host"] == lab.id


def test_the_servers_own_outage_is_not_held_against_hosts(world, lab, bo):
    task = bo.book(time_seconds=7200)
    lab.start(task)
    world.wait(10)
    world.jump(3600)
    lab.connected = False
    world.wait(20)
    assert lab.get()["status"] == "online"
    assert task["state"] == "running"


def test_an_offline_host_keeps_its_bookings_until_they_are_near(world, lab, bo):
    soon = bo.book(not_before=later(200))
    tonight = bo.book(not_before=later(20000))
    lab.connected = False
    world.wait(60)
    assert soon.status == ("pending", "host_offline")
    assert tonight["state"] == "scheduled"


def test_a_task_that_its_host_never_launches_goes_elsewhere_or_goes_on_waiting(world, lab, bo):
    task = bo.book(cpus=16, time_seconds=60)
    pinned = bo.book(host=lab.id, not_before=later(400), time_seconds=60)
    spare = world.machine("spare")
    for _ in range(30):
        world.wait(10)
        if task["host"] == spare.id:
            break
    spare.start(task)
    for _ in range(8):
        world.jump(3000)
        world.wait(10)
    assert pinned["state"] == "scheduled"
    assert pinned.events.count("late_start") >= 2


def test_a_task_that_is_known_to_have_succeeded_is_never_run_again(world, lab, bo):
    finished_late = bo.book()
    never_finished = bo.book()
    for task in (finished_late, never_finished):
        lab.start(task)
        lab.end(task)
    lab.connected = False
    world.wait(400)
    after_cancelling = bo.ok("POST", f"{finished_late.path}cancel/")
    assert after_cancelling["state"] == "finishing"

    lab.finish(finished_late)
    world.jump(DAY)
    world.wait(320)
    for task in (finished_late, never_finished):
        assert task["state"] == "completed"
        assert task["attempt"] == 1
    assert b"never sent the files" in never_finished.log().content


def test_a_task_that_would_not_start_again_is_waited_for(world, lab, bo):
    task = bo.book(requeue=False)
    lab.start(task)
    lab.connected = False
    world.wait(400)
    lab.finish(task)
    assert task["state"] == "completed"
