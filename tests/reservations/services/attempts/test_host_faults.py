"""What goes wrong on a host is the host's fault, and is told to the right person."""

from gputide.core.agent_version import agent_version
from reservations.models import Task
from tests.reservations.cast import plan, seconds_until

TRACEBACK = "Traceback (most recent call last):\n  File <b>keeper.py</b>\nModuleNotFoundError: inotify_simple"


def crash(machine, task, *, has_started):
    """Report that the task's supervisor crashed, either after the task started or just after its grant."""
    if has_started:
        machine.start(task)
    else:
        assignment = machine.assignment(task)
        machine.ask_for_grant(assignment)
        machine.attempts[task.id] = {"token": assignment.token}
    machine.finish(task, None, lost=True, error="The host's supervisor for it crashed.", crash=TRACEBACK)


def wait_for_next_try(world, task):
    """Let the pause after a host's fault pass, and return how long it was."""
    next_try = Task.objects.get(pk=task.id).plan_at
    pause_seconds = seconds_until(next_try.isoformat()) if next_try else 0
    world.jump(pause_seconds)
    plan()
    return pause_seconds


def test_the_owner_gets_a_crashs_traceback_and_the_borrower_does_not(owner, bo, lab):
    task = bo.book()
    crash(lab, task, has_started=True)
    assert TRACEBACK in owner.listed("notices/", "body")[0]
    assert "File &lt;b&gt;keeper.py" in owner.browser().get(f"/hosts/{lab.id}/").text

    shown_to_borrower = str(bo.ok("GET", f"{task.path}events/")) + str(bo.ok("GET", "notices/"))
    assert "That is the host's fault" in shown_to_borrower
    assert "inotify_simple" not in shown_to_borrower


def test_crashes_use_up_no_restart(world, bo, lab):
    task = bo.book()
    for _ in range(4):
        crash(lab, task, has_started=True)
        wait_for_next_try(world, task)
    for _ in range(3):
        lab.start(task)
        lab.finish(task, None, lost=True)
    assert task["state"] == "scheduled"


def test_a_task_that_had_not_begun_keeps_its_first_attempt_even_with_no_requeue(bo, lab):
    task = bo.book(requeue=False, resumable=True, resume_args=["--resume"])
    crash(lab, task, has_started=False)
    assert task["attempt"] == 0
    assert lab.assignment(task).command == ["python", "train.py"]


def test_a_task_that_had_begun_is_not_run_again_against_its_borrowers_wish(bo, lab):
    task = bo.book(requeue=False)
    crash(lab, task, has_started=True)
    assert task.status == ("preempted", "host_fault")


def test_after_a_crash_another_host_is_preferred(world, bo, lab):
    task = bo.book()
    other = world.machine("other")
    crash(lab, task, has_started=False)
    assert task["host"] == other.id


def test_a_task_waits_ever_longer_for_a_host_that_cannot_start_it_and_never_fails(world, bo, lab):
    task = bo.book()
    pauses = []
    for _ in range(9):
        crash(lab, task, has_started=False)
        pauses.append(wait_for_next_try(world, task))
    assert pauses == [0, 60, 120, 240, 480, 960, 1920, 1920, 1920]

    lab.run(task)
    assert task["state"] == "completed"


def test_a_task_under_which_supervisors_keep_crashing_is_ended(world, bo, lab):
    task = bo.book()
    for _ in range(8):
        crash(lab, task, has_started=True)
        wait_for_next_try(world, task)
    assert task.status == ("preempted", "host_fault")
    assert "It has happened 8 times" in task["message"]


def test_a_crash_while_a_task_is_prepared_is_reported_too(owner, bo, lab):
    task = bo.book()
    report = {"token": lab.assignment(task).token, "lost": True, "error": "It crashed.", "crash": TRACEBACK}
    assert lab.post(f"attempts/{report['token']}/finish", {"report": report}).status_code == 200
    assert TRACEBACK in owner.listed("notices/", "body")[0]
    assert task.status == ("pending", "host_fault")


def test_the_health_page_and_the_hosts_page_name_an_old_agent(world, owner, admin):
    current = world.machine("current", agent_version=agent_version())
    assert "no host has an old one" in admin.browser().get("/health/").text
    assert "gputide agent upgrade" not in owner.browser().get(f"/hosts/{current.id}/agent/").text

    old = world.machine("released", agent_version="0.1.0")
    page = admin.browser().get("/health/").text
    assert ">released</a>" in page
    assert ">current</a>" not in page
    assert "gputide agent upgrade" in owner.browser().get(f"/hosts/{old.id}/agent/").text


def test_a_host_that_cannot_prepare_a_folder_passes_the_task_on(world, lab, bo):
    task = bo.book()
    spare = world.machine("spare")
    token = lab.assignment(task).token
    report = {"token": token, "ended_at": 1, "lost": True, "error": "No space left on device"}
    assert lab.post(f"attempts/{token}/finish", {"report": report}).status_code == 200

    plan()
    assert task["host"] == spare.id
    assert "host_fault" in task.events


def test_an_owner_is_told_only_once_that_the_host_cannot_prepare_a_task(world, lab, bo, owner):
    task = bo.book()
    for _ in range(3):
        token = lab.assignment(task).token
        report = {"token": token, "ended_at": 1, "lost": True, "error": "No space left on device"}
        lab.post(f"attempts/{token}/finish", {"report": report})
        wait_for_next_try(world, task)
    assert task.events.count("host_fault") == 3
    assert len([body for body in owner.listed("notices/", "body") if "No space left" in body]) == 1
