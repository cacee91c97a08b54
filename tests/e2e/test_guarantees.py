"""The service's guarantees, tested with real processes."""

import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support.deployment import Site, from_now, unix
from tests.support.idle_processes import idle_process
from tests.support.nvml import NOT_SUPPORTED, card
from tests.support.waiting import processes_with, python_process_with, until

# It ignores SIGTERM, and leaves a daemon behind that writes the time to the file `pulse` for as long as it lives.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print("daemon up")
        while True:
            with open("pulse", "a") as file:
                print(time.time(), file=file)
            time.sleep(0.02)
    os._exit(0)
time.sleep(600)
"""
SLEEP = "print('ready'); import time; time.sleep(600)"
FIRST_ATTEMPT_HANGS = """
import os, pathlib, time
found = os.listdir()
pathlib.Path("by").write_text(os.environ["GPUTIDE_ATTEMPT"])
print(found)
time.sleep(600 if os.environ["GPUTIDE_ATTEMPT"] == "1" else 0)
"""
UNTIL_GO = """
import os, time
print("started")
while not os.path.exists("go"):
    time.sleep(0.05)
print("done")
"""


# 1. The owner comes first


def test_a_stubborn_task_is_gone_on_time_with_the_server_and_the_agent_killed(tmp_path, prepared, marker):
    with Site(tmp_path, prepared=prepared) as site:
        host = site.add_host()
        task_id = site.borrower.submit(host, STUBBORN, marker, time_seconds=8, grace_seconds=1)
        site.borrower.until_logged(task_id, b"daemon up")
        task = site.borrower.until(task_id, state="running")
        kill_at = unix(task["reserved_until"]) + 1
        site.server.kill()
        host.agent.kill()
        assert processes_with(marker)

        until(lambda: not processes_with(marker))
        site.server.start()
        host.agent.start()
        site.await_server()
        task = site.borrower.final(task_id)
        last_pulse = float(site.borrower.output(task_id, "pulse").split()[-1])
        assert kill_at - 1 < last_pulse <= unix(task["ended_at"]) < kill_at + 1
        assert task["state"] == "timeout"
        assert task["attempt"] == 1


def test_taking_a_host_back_is_confirmed_only_by_the_host(site, marker):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, STUBBORN, marker, requeue=False)
    site.borrower.until_logged(task_id, b"daemon up")
    preview = site.cli("reclaim", host.name, "--mode", "now", user=site.owner)
    assert preview.returncode == 1
    assert f"bo's task {task_id} is running" in preview.stderr

    host.link.cut()
    reclaim = host.reclaim_now()
    assert reclaim["affected"] == [task_id]
    assert host.get()["reclaims"][0]["status"] == "unconfirmed"
    assert processes_with(marker)
    host.link.mend()
    until(lambda: host.get()["reclaims"][0]["status"] == "free")
    assert processes_with(marker) == []
    assert site.borrower.final(task_id)["reason"] == "reclaimed"
    assert site.borrower.output(task_id, "pulse")


def test_deleting_a_window_stops_its_task_which_starts_afresh_in_the_next(each_site):
    site = each_site
    host = site.add_host(lend=False)
    window = host.lend()
    task_id = site.borrower.submit(host, FIRST_ATTEMPT_HANGS)
    site.borrower.until_logged(task_id, b"[]")
    site.owner.ok("DELETE", f"windows/{window['id']}/")
    site.borrower.until(task_id, state="pending")
    host.lend()
    assert site.borrower.final(task_id)["state"] == "completed"
    assert site.borrower.log(task_id).count(b"[]\n") == 2


def test_the_owners_process_is_left_alone_and_the_task_moves(site, driver):
    driver.show(card("GPU-a"), card("GPU-b", minor=1))
    host = site.add_host(gpus=None, env=driver.env)
    # The agent is down, so that the task is booked before anyone knows of the owner's process.
    host.agent.kill()
    task_id = site.borrower.submit(host, "import os; print(os.environ['GPUTIDE_GPU_UUIDS'])")
    assert site.borrower.until(task_id, state="scheduled")["gpu_uuids"] == ["GPU-a"]
    with idle_process() as owners_process:
        driver.show(card("GPU-a", used=8200, pid=owners_process.pid, pid_mib=8192), card("GPU-b", minor=1))
        host.agent.start()
        site.borrower.final(task_id)
        assert site.borrower.log(task_id) == b"GPU-b\n"
        assert owners_process.poll() is None
    assert "gpu_busy" in site.borrower.event_kinds(f"tasks/{task_id}")
    assert "gpu_busy" in site.owner.event_kinds(f"hosts/{host.id}")


# 2. Nothing is booked twice


@pytest.mark.parametrize("cards", [1, 4], ids=["for one card", "for all CPUs"])
def test_of_twenty_parallel_bookings_of_one_slot_only_one_succeeds(each_site, cards):
    host = each_site.add_host(gpus=f"{cards}xT4")
    barrier = threading.Barrier(20)
    body = {"command": ["true"], "host": host.id, "time_seconds": 600, "start_at": from_now(3600)}
    body["cpus"] = host.get()["cpus"] if cards > 1 else 1

    def book(number):
        barrier.wait()
        headers = {"Idempotency-Key": secrets.token_hex()} if number % 2 else {}
        return each_site.borrower.post("tasks/", json=body, headers=headers).status_code

    with ThreadPoolExecutor(20) as pool:
        statuses = Counter(pool.map(book, range(20)))
    assert statuses == {201: 1, 409: 19}


def test_parallel_repeats_of_one_request_book_once(each_site):
    body = {"command": ["true"], "host": each_site.add_host().id}
    headers = {"Idempotency-Key": secrets.token_hex()}

    def book(_):
        return each_site.borrower.post("tasks/", json=body, headers=headers).json()["id"]

    with ThreadPoolExecutor(8) as pool:
        task_ids = set(pool.map(book, range(8)))
    assert len(task_ids) == 1


# 3. A promise holds


def test_tasks_on_one_card_start_by_their_promises_one_at_a_time_and_get_their_time(site):
    host = site.add_host(lend=False)
    bo = site.borrower
    host.lend(start=from_now(4))
    task_ids = [bo.submit(host, SLEEP, time_seconds=1, grace_seconds=0) for _ in range(3)]

    def first_promise(task_id):
        return until(lambda: bo.task(task_id)["promised_start"])

    promises = [first_promise(task_id) for task_id in task_ids]
    tasks = [bo.final(task_id) for task_id in task_ids]
    for task, promise in zip(tasks, promises, strict=True):
        assert unix(task["started_at"]) <= unix(promise)
        assert unix(task["ended_at"]) - unix(task["started_at"]) >= 1
    for earlier, later in pairwise(tasks):
        assert unix(earlier["ended_at"]) <= unix(later["started_at"])


def test_an_extension_reaches_the_running_task(site):
    host = site.add_host()
    task_id = site.borrower.submit(host, UNTIL_GO, time_seconds=5, grace_seconds=0)
    old_stop = unix(site.borrower.until(task_id, state="running")["reserved_until"])
    site.borrower.ok("POST", f"tasks/{task_id}/extend/", {"seconds": 100})
    until(lambda: time.time() > old_stop + 0.5)
    host.create_go_file()
    assert site.borrower.final(task_id)["state"] == "completed"


# 5. Nothing accepted is lost


def test_killing_any_part_loses_no_task_and_runs_none_twice(own_site):
    site = own_site
    bo = site.borrower
    host = site.add_host(gpus="2xT4")
    faults = [site.server.restart, host.agent.restart]
    if site.worker:
        faults += [site.worker.restart, site.redis.client().flushall, site.redis.restart]
    task_ids = []
    for cause_fault in faults:
        task_ids += [bo.submit(host, "print('ran'); import time; time.sleep(0.3)") for _ in range(3)]
        cause_fault()
        site.await_server()
    for task_id in task_ids:
        task = bo.final(task_id)
        assert task["state"] == "completed"
        assert task["attempt"] == 1
        assert bo.log(task_id) == b"ran\n"


@pytest.mark.xdist_group("production")
@pytest.mark.parametrize("own_site", ["production"], indirect=True)
def test_tasks_accepted_with_no_worker_and_no_broker_run_once_they_are_back(own_site):
    site = own_site
    host = site.add_host()
    site.worker.kill()
    lost_with_the_broker = site.borrower.submit(host, "pass")
    site.redis.kill()
    never_sent_to_the_broker = site.borrower.submit(host, "pass")
    site.redis.start()
    site.worker.start()
    assert site.borrower.final(lost_with_the_broker)["state"] == "completed"
    assert site.borrower.final(never_sent_to_the_broker)["state"] == "completed"


def test_a_task_outlives_a_cut_link_and_a_new_agent_and_its_log_catches_up_once(site):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, UNTIL_GO)
    site.borrower.until_logged(task_id, b"started")
    host.link.cut()
    host.agent.restart()
    host.create_go_file()
    until(lambda: any(b'"exit_code":0' in path.read_bytes() for path in host.state_dir.glob("attempts/*/status.json")))
    host.link.mend()
    task = site.borrower.final(task_id)
    assert task["state"] == "completed"
    assert task["attempt"] == 1
    assert site.borrower.log(task_id) == b"started\ndone\n"


def test_a_task_is_stopped_on_time_behind_a_cut_link(site, marker):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, SLEEP, marker, time_seconds=3)
    site.borrower.until(task_id, state="running")
    host.link.cut()
    until(lambda: not processes_with(marker))
    host.link.mend()
    assert site.borrower.final(task_id)["state"] == "timeout"


def test_a_host_that_returns_ends_the_attempt_that_was_booked_again(tmp_path, prepared, marker):
    with Site(tmp_path, prepared=prepared, heartbeat_seconds=1, host_offline_seconds=5, host_lost_seconds=6) as site:
        bo = site.borrower
        silent = site.add_host(relayed=True)
        task_id = bo.submit(silent, FIRST_ATTEMPT_HANGS, marker, host=None)
        bo.until(task_id, state="running")
        silent.link.cut()
        spare = site.add_host()
        assert bo.final(task_id)["host"] == spare.id
        assert processes_with(marker)

        silent.link.mend()
        until(lambda: not processes_with(marker))
        assert bo.run(silent, "pass")["state"] == "completed"
        assert bo.task(task_id)["state"] == "completed"
        assert bo.output(task_id, "by") == "2"


def test_cancelling_while_inputs_download_starts_nothing_and_returns_the_card(site):
    host = site.add_host(relayed=True)
    bo = site.borrower
    host.link.stall_requests_with(b"/inputs/")
    task_id = bo.submit(host, SLEEP, inputs=[{"upload": bo.upload(b"data"), "path": "data"}])
    assert host.link.has_stalled.wait(60)
    cancelled = bo.cancel(task_id)
    assert cancelled["state"] == "cancelled"
    host.link.stop_stalling()
    assert bo.run(host, "pass")["state"] == "completed"
    host.until_idle()
    assert bo.task(task_id)["attempt"] == 0
    assert f"Starting task {task_id}" not in host.agent.log.read_text()


def test_orders_that_are_delivered_again_and_again_start_one_process(site, marker):
    host = site.add_host()
    bo = site.borrower
    task_id = bo.submit(host, SLEEP, marker)
    # Each change to the host sends it its orders again, both before and after the task is cancelled.
    for turnover in range(6):
        host.update(turnover_seconds=turnover)
        if turnover == 3:
            bo.until_logged(task_id, b"ready")
            bo.cancel(task_id)
    assert bo.final(task_id)["state"] == "cancelled"
    assert bo.log(task_id) == b"ready\n"
    assert processes_with(marker) == []
    assert host.agent.log.read_text().count(f"Starting task {task_id}") == 1


def test_a_task_that_is_killed_from_outside_fails_and_frees_its_card(site, marker):
    host = site.add_host()
    bo = site.borrower
    task_id = bo.submit(host, SLEEP, marker, time_seconds=3600)
    behind = bo.submit(host, "pass")
    bo.until_logged(task_id, b"ready")
    python_process_with(marker).kill()
    task = bo.final(task_id)
    assert task["state"] == "failed"
    assert task["exit_code"] == 137
    assert task["message"] == "Ended by signal 9 (SIGKILL)."
    assert bo.final(behind)["state"] == "completed"


# 6. Figures are honest


def test_telemetry_and_bookings_follow_the_uuid_when_indices_swap(site, driver):
    bo = site.borrower
    hot = card("GPU-hot", celsius=70)
    mute = card("GPU-mute", minor=1, celsius=NOT_SUPPORTED)
    driver.show(hot, mute)
    host = site.add_host(gpus=None, env=driver.env, lend=False)
    host.lend(gpu_uuids=["GPU-mute"])
    host.agent.kill()
    script = "import os; print(os.environ['GPUTIDE_GPU_UUIDS'], int(os.environ['CUDA_VISIBLE_DEVICES']))"
    task_id = bo.submit(host, script)
    assert bo.until(task_id, state="scheduled")["gpu_uuids"] == ["GPU-mute"]

    driver.show(mute, hot)
    host.agent.start()
    bo.final(task_id)
    assert bo.log(task_id) == b"GPU-mute 0\n"
    cards = [(gpu["index"], gpu["uuid"], gpu["temperature_celsius"], gpu["simulated"]) for gpu in host.get()["gpus"]]
    assert cards == [(0, "GPU-mute", None, False), (1, "GPU-hot", 70, False)]


def test_simulated_cards_and_a_missing_sandbox_are_labelled(site):
    host = site.add_host("--unconfined")
    quote = site.cli("run", "--host", host.name, "--dry-run", "true", cwd=host.state_dir / "attempts").stderr
    assert f"RTX 4090 (simulated) on {host.name} (no sandbox)" in quote
    assert "(simulated)" in site.cli("hosts").stdout
    assert "not enforced" in site.cli("hosts", host.name).stdout
