"""Pausing real processes on simulated cards, by the freezer alone."""

import json
import time

import pytest

from gputide.agent.state.state_files import AttemptFolder
from tests.support import needs
from tests.support.deployment.clients import from_now, unix
from tests.support.pausing import add_pausing_host, give_notice, lend_again, pause
from tests.support.waiting import until

# This saves nothing. It counts until there is a file named `go`.
COUNT = """
import itertools, os, pathlib, time
print("attempt", os.environ["GPUTIDE_ATTEMPT"], flush=True)
pathlib.Path("scratch").touch()
for step in itertools.count():
    with open("steps", "a") as file:
        print(step, file=file)
    if os.path.exists("go"):
        break
    time.sleep(0.02)
os.remove("scratch")
print("done")
"""
HOLD_100_MIB = """
import time
held = b"x" * 100 * 2**20
print("ready", flush=True)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _needs_pausing():
    needs.pausing()


def start_counting(host, **fields):
    task_id = host.site.borrower.submit(host, COUNT, **{"time_seconds": 600, "grace_seconds": 1} | fields)
    host.site.borrower.until_logged(task_id, b"attempt 1")
    return task_id


def steps_on(host):
    (steps_file,) = host.state_dir.glob("attempts/*/box/work/steps")
    return steps_file.read_text().split()


def test_a_task_is_paused_at_a_windows_end_and_goes_on_in_the_next_whatever_restarts(own_site):
    bo = own_site.borrower
    host = add_pausing_host(own_site, lend=False)
    host.lend(start=from_now(3600), seconds=7200)
    first_window = host.lend(seconds=1800)
    task_id = start_counting(host, time_seconds=3600)
    window_end = from_now(6)
    own_site.owner.ok("PATCH", f"windows/{first_window['id']}/", {"end": window_end})

    paused = bo.until(task_id, state="scheduled", reason="paused")
    assert unix(paused["planned_start"]) > time.time() + 3000
    (listed,) = json.loads(host.command("paused", "--json").stdout)
    assert listed["task"] == task_id
    assert unix(listed["paused_at"]) < unix(window_end)
    steps_when_paused = steps_on(host)
    assert bo.output(task_id, "steps").split() == steps_when_paused

    host.agent.restart()
    own_site.server.restart()
    own_site.await_server()
    assert steps_on(host) == steps_when_paused

    host.lend(seconds=3600)
    bo.until(task_id, state="running")
    host.create_go_file()
    assert bo.final(task_id)["state"] == "completed"
    steps = bo.output(task_id, "steps").split()
    assert steps == [str(step) for step in range(len(steps))]
    assert [output["path"] for output in bo.results(f"tasks/{task_id}/outputs/")] == ["go", "steps"]
    assert bo.log(task_id).decode().splitlines() == [
        "attempt 1",
        "[gputide: paused]",
        f"[gputide: going on from the pause, on {host.name}]",
        "done",
    ]
    host.until_idle()


def test_an_owner_with_no_agent_pauses_a_task_and_then_ends_it(site):
    bo = site.borrower
    host = add_pausing_host(site)
    task_id = start_counting(host)
    host.agent.kill()
    host.command("reclaim", "--notice", "3s")
    until(lambda: task_id in host.command("paused").stdout)

    assert "0 tasks stopped" in host.command("reclaim").stderr
    assert "No task 'other' is paused here" in host.command("paused", "--end", "other").stderr
    assert "1 paused task ended" in host.command("paused", "--end", task_id).stderr
    assert "No tasks are paused here" in host.command("paused").stderr

    host.command("reclaim", "--undo")
    host.agent.start()
    bo.until_logged(task_id, b"attempt 2\n")


def test_a_task_whose_pause_does_not_survive_a_reboot_starts_again(site):
    bo = site.borrower
    host = add_pausing_host(site)
    task_id = start_counting(host)
    pause(host, task_id)
    host.agent.kill()
    (folder,) = AttemptFolder.all_in(host.state_dir)
    paused_status = folder.status_file.read_bytes()
    folder.end()
    folder.status_file.write_bytes(paused_status)

    host.agent.start()
    until(lambda: "pause_lost" in bo.event_kinds(f"tasks/{task_id}"))
    assert bo.task(task_id)["saved_seconds"] == 0
    lend_again(host)
    bo.until_logged(task_id, b"attempt 2\n")


def test_cancelling_a_paused_task_frees_its_memory_and_keeps_its_files(site):
    bo = site.borrower
    host = add_pausing_host(site)
    assert "It keeps paused tasks in" in site.cli("hosts", host.name).stdout
    task_id = start_counting(host)
    pause(host, task_id)
    assert bo.cancel(task_id)["state"] == "cancelled"
    host.until_idle()
    assert bo.output(task_id, "steps").startswith("0\n1\n")


def test_a_task_that_is_larger_than_the_room_is_stopped_as_usual(site):
    bo = site.borrower
    host = add_pausing_host(site, room="1M")
    task_id = start_counting(host)
    give_notice(host)
    bo.until(task_id, state="pending")
    messages = " ".join(event["message"] for event in bo.results(f"tasks/{task_id}/events/"))
    assert "the host keeps only 1 MiB for paused tasks" in messages
    host.until_idle()


def test_scarce_room_goes_to_the_task_that_began_first(site):
    bo = site.borrower
    host = add_pausing_host(site, room="150M", gpus="2xRTX 4090")
    task_ids = []
    for _ in range(2):
        task_ids.append(bo.submit(host, HOLD_100_MIB, time_seconds=600, grace_seconds=1))
        bo.until_logged(task_ids[-1], b"ready")
    first, second = task_ids
    give_notice(host)
    bo.until(first, reason="paused")
    bo.until(second, state="pending")
    assert "paused" not in bo.event_kinds(f"tasks/{second}")
    for task_id in task_ids:
        bo.cancel(task_id)
    host.until_idle()


def test_a_reclaim_at_once_pauses_nothing(site):
    bo = site.borrower
    host = add_pausing_host(site)
    task_id = start_counting(host)
    host.reclaim_now()
    bo.until(task_id, state="pending")
    assert "paused" not in bo.event_kinds(f"tasks/{task_id}")
    host.until_idle()


def test_a_task_at_its_own_limit_is_stopped(site):
    host = add_pausing_host(site)
    task = site.borrower.final(start_counting(host, time_seconds=2))
    assert task["reason"] == "time_limit"
    assert task["exit_code"] == 143


def test_the_check_refuses_more_room_than_the_host_has_memory(site):
    host = add_pausing_host(site)
    result = host.command("check", "--simulate-gpus", "1xRTX 4090", "--keep-paused", "9000G")
    assert "--keep-paused must leave memory for running tasks" in result.stderr


def test_a_host_with_no_sandbox_says_why_it_pauses_nothing(site):
    host = site.add_host("--keep-paused", "1G", "--unconfined")
    assert host.get()["pause_obstacle"] == "Tasks run with no sandbox."
    assert not host.get()["pauses_tasks"]


def test_a_resumable_task_is_paused_with_its_files_saved(site):
    bo = site.borrower
    host = add_pausing_host(site)
    host.lend(start=from_now(4 * 3600), seconds=5 * 3600)
    task_id = bo.submit(host, f"open('checkpoint', 'w').write('1')\n{COUNT}", resumable=True, grace_seconds=1)
    bo.until_logged(task_id, b"attempt 1")
    pause(host, task_id)
    assert bo.output(task_id, "checkpoint") == "1"

    host.create_go_file()
    lend_again(host)
    assert bo.final(task_id)["state"] == "completed"
    assert b"attempt 2\n" not in bo.log(task_id)


def test_a_resumable_task_that_saves_on_sigterm_still_gets_it(site):
    bo = site.borrower
    host = add_pausing_host(site)
    saves = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit('saved'))"
    task_id = bo.submit(host, f"{saves}\n{COUNT}", resumable=True)
    bo.until_logged(task_id, b"attempt 1")
    give_notice(host)
    bo.until_logged(task_id, b"saved")
