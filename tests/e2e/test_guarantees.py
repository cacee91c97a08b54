"""The guarantees, with real processes."""

import secrets
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.deployment import Site, from_now, unix
from tests.support.nvml import NOT_SUPPORTED, StubDriver, card
from tests.support.waiting import processes_with, until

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


@pytest.fixture
def mark():
    return secrets.token_hex(8)


def say_go(host):
    (folder,) = host.state_dir.glob("attempts/*/box/work")
    (folder / "go").touch()


# 1. The owner comes first


def test_a_stubborn_task_is_gone_on_time_with_the_server_and_the_agent_killed(tmp_path, mark):
    with Site(tmp_path) as site:
        host = site.add_host()
        task_id = site.borrower.submit(host, STUBBORN, mark, time_seconds=8, grace_seconds=1)
        site.borrower.until_logged(task_id, b"daemon up")
        kill_at = unix(site.borrower.until(task_id, state="running")["reserved_until"]) + 1
        site.server.kill()
        host.agent.kill()
        assert processes_with(mark)

        until(lambda: not processes_with(mark))
        site.server.start()
        host.agent.start()
        site.await_server()
        task = site.borrower.final(task_id)
        last_pulse = float(site.borrower.get(f"tasks/{task_id}/outputs/pulse").text.split()[-1])
        assert kill_at - 1 < last_pulse <= unix(task["ended_at"]) < kill_at + 1
        assert (task["state"], task["attempt"]) == ("timeout", 1)


def test_taking_a_host_back_is_confirmed_only_by_the_host(site, mark):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, STUBBORN, mark, requeue=False)
    site.borrower.until_logged(task_id, b"daemon up")
    preview = site.cli("reclaim", host.name, "--mode", "now", user=site.owner)
    assert (preview.returncode, f"bo's task {task_id} is running" in preview.stderr) == (1, True)

    host.link.cut()
    assert site.owner.ok("POST", f"hosts/{host.id}/reclaim/", {"mode": "now"})["affected"] == [task_id]
    assert (host.get()["reclaims"][0]["status"], bool(processes_with(mark))) == ("unconfirmed", True)
    host.link.mend()
    until(lambda: host.get()["reclaims"][0]["status"] == "free")
    assert processes_with(mark) == []
    assert site.borrower.final(task_id)["reason"] == "reclaimed"
    assert site.borrower.get(f"tasks/{task_id}/outputs/pulse").content


def test_deleting_a_window_stops_its_task_which_starts_afresh_in_the_next(either):
    site, host = either, either.add_host(lend=False)
    window = host.lend()
    task_id = site.borrower.submit(host, FIRST_ATTEMPT_HANGS)
    site.borrower.until_logged(task_id, b"[]")
    site.owner.ok("DELETE", f"windows/{window['id']}/")
    site.borrower.until(task_id, state="pending")
    host.lend()
    assert (site.borrower.final(task_id)["state"], site.borrower.log(task_id).count(b"[]\n")) == ("completed", 2)


def test_the_owners_process_is_left_alone_and_the_task_moves(site, tmp_path):
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a"), card("GPU-b", minor=1))
    host = site.add_host(gpus=None, env=driver.env)
    host.agent.kill()  # so that the task is booked before anyone knows of the owner's process
    task_id = site.borrower.submit(host, "import os; print(os.environ['GPUTIDE_GPU_UUIDS'])")
    assert site.borrower.until(task_id, state="scheduled")["gpu_uuids"] == ["GPU-a"]
    with subprocess.Popen(["sleep", "60"]) as owners:
        driver.show(card("GPU-a", used=8200, pid=owners.pid, pid_mib=8192), card("GPU-b", minor=1))
        host.agent.start()
        site.borrower.final(task_id)
        assert (site.borrower.log(task_id), owners.poll()) == (b"GPU-b\n", None)
        owners.kill()
    assert "gpu_busy" in site.borrower.events(f"tasks/{task_id}")
    assert "gpu_busy" in site.owner.events(f"hosts/{host.id}")


# 2. Nothing is booked twice


@pytest.mark.parametrize("cards", [1, 4], ids=["for one card", "for all CPUs"])
def test_twenty_parallel_bookings_of_one_slot(either, cards):
    host, barrier = either.add_host(gpus=f"{cards}xT4"), threading.Barrier(20)
    body = {"command": ["true"], "host": host.id, "time_seconds": 600, "start_at": from_now(3600)}
    body["cpus"] = host.get()["cpus"] if cards > 1 else 1

    def book(number):
        barrier.wait()
        headers = {"Idempotency-Key": secrets.token_hex()} if number % 2 else {}
        return either.borrower.post("tasks/", json=body, headers=headers).status_code

    with ThreadPoolExecutor(20) as pool:
        assert Counter(pool.map(book, range(20))) == {201: 1, 409: 19}


def test_parallel_repeats_of_one_request_book_once(either):
    body, key = {"command": ["true"], "host": either.add_host().id}, {"Idempotency-Key": secrets.token_hex()}
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: either.borrower.post("tasks/", json=body, headers=key), range(8))
        assert len({reply.json()["id"] for reply in replies}) == 1


# 3. A promise holds


def test_tasks_on_one_card_start_by_their_promises_one_at_a_time_and_get_their_time(site):
    host, bo = site.add_host(lend=False), site.borrower
    host.lend(start=from_now(4))
    ids = [bo.submit(host, SLEEP, time_seconds=1, grace_seconds=0) for _ in range(3)]
    promises = [until(lambda task_id=task_id: bo.task(task_id)["promised_start"]) for task_id in ids]
    tasks = [bo.final(task_id) for task_id in ids]
    for task, promise in zip(tasks, promises, strict=True):
        assert unix(task["started_at"]) <= unix(promise)
        assert unix(task["ended_at"]) - unix(task["started_at"]) >= 1
    moments = [unix(task[name]) for task in tasks for name in ("started_at", "ended_at")]
    assert moments == sorted(moments)


def test_an_extension_reaches_the_running_task(site):
    host = site.add_host()
    task_id = site.borrower.submit(host, UNTIL_GO, time_seconds=5, grace_seconds=0)
    old_stop = unix(site.borrower.until(task_id, state="running")["reserved_until"])
    site.borrower.ok("POST", f"tasks/{task_id}/extend/", {"seconds": 100})
    until(lambda: time.time() > old_stop + 0.5)
    say_go(host)
    assert site.borrower.final(task_id)["state"] == "completed"


# 5. Nothing accepted is lost


def test_killing_any_part_loses_no_task_and_runs_none_twice(expendable):
    site, bo = expendable, expendable.borrower
    host, ids = site.add_host(gpus="2xT4"), []

    def restart(part):
        part.kill()
        part.start()
        site.await_server()

    faults = [lambda: restart(site.server), lambda: restart(host.agent)]
    if site.worker:
        faults += [lambda: restart(site.worker), site.redis.client().flushall, lambda: restart(site.redis)]
    for fault in faults:
        ids += [bo.submit(host, "print('ran'); import time; time.sleep(0.3)") for _ in range(3)]
        fault()
    tasks = [bo.final(task_id) for task_id in ids]
    assert {(task["state"], task["attempt"], bo.log(task["id"])) for task in tasks} == {("completed", 1, b"ran\n")}


@pytest.mark.parametrize("expendable", ["production"], indirect=True)
def test_tasks_accepted_with_no_worker_and_no_broker_run_once_they_are_back(expendable):
    site, host = expendable, expendable.add_host()
    site.worker.kill()
    flushed = site.borrower.submit(host, "pass")
    site.redis.kill()
    unsent = site.borrower.submit(host, "pass")
    site.redis.start()
    site.worker.start()
    assert [site.borrower.final(task_id)["state"] for task_id in (flushed, unsent)] == ["completed"] * 2


def test_a_task_outlives_a_cut_link_and_a_new_agent_and_its_log_catches_up_once(site):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, UNTIL_GO)
    site.borrower.until_logged(task_id, b"started")
    host.link.cut()
    host.agent.kill()
    host.agent.start()
    say_go(host)
    until(lambda: any(b'"exit_code":0' in path.read_bytes() for path in host.state_dir.glob("attempts/*/status.json")))
    host.link.mend()
    task = site.borrower.final(task_id)
    assert (task["state"], task["attempt"], site.borrower.log(task_id)) == ("completed", 1, b"started\ndone\n")


def test_a_task_is_stopped_on_time_behind_a_cut_link(site, mark):
    host = site.add_host(relayed=True)
    task_id = site.borrower.submit(host, SLEEP, mark, time_seconds=3)
    site.borrower.until(task_id, state="running")
    host.link.cut()
    until(lambda: not processes_with(mark))
    host.link.mend()
    assert site.borrower.final(task_id)["state"] == "timeout"


def test_a_host_that_returns_ends_the_attempt_that_was_booked_again(tmp_path, mark):
    with Site(tmp_path, heartbeat_seconds=1, host_offline_seconds=5, host_lost_seconds=6) as site:
        bo, silent = site.borrower, site.add_host(relayed=True)
        task_id = bo.submit(silent, FIRST_ATTEMPT_HANGS, mark, host=None)
        bo.until(task_id, state="running")
        silent.link.cut()
        spare = site.add_host()
        assert (bo.final(task_id)["host"], bool(processes_with(mark))) == (spare.id, True)

        silent.link.mend()
        until(lambda: not processes_with(mark))
        assert bo.final(bo.submit(silent, "pass"))["state"] == "completed"
        assert (bo.task(task_id)["state"], bo.get(f"tasks/{task_id}/outputs/by").text) == ("completed", "2")


def test_cancelling_while_inputs_download_starts_nothing_and_returns_the_card(site):
    host, bo = site.add_host(relayed=True), site.borrower
    host.link.hold_up = b"/inputs/"
    task_id = bo.submit(host, SLEEP, inputs=[{"upload": bo.upload(b"data"), "path": "data"}])
    assert host.link.is_holding.wait(60)
    assert bo.ok("POST", f"tasks/{task_id}/cancel/")["state"] == "cancelled"
    host.link.hold_up = b""
    assert bo.final(bo.submit(host, "pass"))["state"] == "completed"
    host.until_idle()
    assert (bo.task(task_id)["attempt"], f"Starting task {task_id}" in host.agent.log.read_text()) == (0, False)


def test_orders_that_are_delivered_again_and_again_start_one_process(site, mark):
    host, bo = site.add_host(), site.borrower
    task_id = bo.submit(host, SLEEP, mark)
    for turnover in range(6):  # each change sends the host its orders again, before and after the cancel
        site.owner.ok("PATCH", f"hosts/{host.id}/", {"turnover_seconds": turnover})
        if turnover == 3:
            bo.until_logged(task_id, b"ready")
            bo.ok("POST", f"tasks/{task_id}/cancel/")
    assert (bo.final(task_id)["state"], bo.log(task_id), processes_with(mark)) == ("cancelled", b"ready\n", [])
    assert host.agent.log.read_text().count(f"Starting task {task_id}") == 1


def test_a_task_that_is_killed_from_outside_fails_and_frees_its_card(site, mark):
    host, bo = site.add_host(), site.borrower
    task_id, behind = bo.submit(host, SLEEP, mark, time_seconds=3600), bo.submit(host, "pass")
    bo.until_logged(task_id, b"ready")
    next(process for process in processes_with(mark) if process.name().startswith("python")).kill()
    task = bo.final(task_id)
    assert (task["state"], task["exit_code"], task["message"]) == ("failed", 137, "Ended by signal 9 (SIGKILL).")
    assert bo.final(behind)["state"] == "completed"


# 6. Figures are honest


def test_telemetry_and_bookings_follow_the_uuid_when_indices_swap(site, tmp_path):
    driver, bo = StubDriver(tmp_path), site.borrower
    hot, mute = card("GPU-hot", celsius=70), card("GPU-mute", minor=1, celsius=NOT_SUPPORTED)
    driver.show(hot, mute)
    host = site.add_host(gpus=None, env=driver.env, lend=False)
    host.lend(gpu_uuids=["GPU-mute"])
    host.agent.kill()
    task_id = bo.submit(
        host, "import os; print(os.environ['GPUTIDE_GPU_UUIDS'], int(os.environ['CUDA_VISIBLE_DEVICES']))"
    )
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
