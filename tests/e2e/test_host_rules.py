"""What an owner sets on the host itself."""

import json
import secrets
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil

from tests.support import needs
from tests.support.deployment import clean_environment, from_now, unix
from tests.support.nvml import StubDriver, card
from tests.support.waiting import processes_with, until

SLEEP = "print('ready'); import time; time.sleep(600)"


def test_an_owner_takes_the_host_back_with_no_server_and_no_agent(site):
    host, bo, mark = site.add_host(relayed=True), site.borrower, secrets.token_hex(8)
    task_id = bo.submit(host, SLEEP, mark)
    bo.until_logged(task_id, b"ready")
    host.link.cut()
    host.agent.kill()
    done = site.cli("agent", "reclaim", "--state-dir", host.state_dir)
    assert ("1 task stopped" in done.stderr, processes_with(mark)) == (True, [])

    host.link.mend()
    host.agent.start()
    bo.until(task_id, state="pending", attempt=1)
    until(lambda: [reclaim["status"] for reclaim in host.get()["reclaims"]] == ["free"])
    assert "reclaimed" in bo.events(f"tasks/{task_id}")
    assert site.owner.delete(f"hosts/{host.id}/reclaim/").json()["code"] == "reclaimed_locally"

    site.cli("agent", "reclaim", "--state-dir", host.state_dir, "--undo")
    site.owner.ok("PATCH", f"hosts/{host.id}/", {"turnover_seconds": 1})  # brings the next heartbeat forward
    bo.until(task_id, state="running", attempt=2)


def test_the_agents_own_cards_and_hours_cap_the_servers_windows(site):
    opens = (datetime.now(UTC) + timedelta(hours=1)).replace(second=0, microsecond=0)
    hours = f"{opens:%H:%M}-{opens + timedelta(hours=1):%H:%M}"
    host = site.add_host("--gpus", "1", "--hours", hours, "--tz", "UTC", gpus="2xT4")
    task = site.borrower.until(site.borrower.submit(host, "pass"), state="scheduled")
    assert (unix(task["planned_start"]), task["gpu_uuids"]) == (opens.timestamp(), [host.get()["gpus"][1]["uuid"]])
    assert not site.borrower.ok("POST", "quotes/", {"command": ["true"], "host": host.id, "start_at": from_now(60)})[
        "fits"
    ]


def test_a_task_gives_way_to_the_owners_process_but_not_to_its_own(site, tmp_path):
    driver, bo, mark = StubDriver(tmp_path), site.borrower, secrets.token_hex(8)
    driver.show(card("GPU-a"))
    host = site.add_host("--yield-after", "1s", gpus=None, env=driver.env)
    task_id = bo.submit(host, SLEEP, mark, requeue=False)
    bo.until_logged(task_id, b"ready")

    def show(pid):
        driver.show(card("GPU-a", used=4000, pid=pid, pid_mib=3990))
        site.owner.ok("PATCH", f"hosts/{host.id}/", {"turnover_seconds": 0})  # brings the next heartbeat forward

    show(next(process.pid for process in processes_with(mark) if process.name().startswith("python")))
    until(lambda: [process["task_id"] for process in host.get()["gpus"][0]["processes"]] == [task_id])
    assert [json.loads(path.read_text())["reason"] for path in host.state_dir.glob("attempts/*/cut.json")] == [""]
    with subprocess.Popen(["sleep", "60"]) as owners:
        show(owners.pid)
        assert (bo.final(task_id)["reason"], owners.poll()) == ("reclaimed", None)
        owners.kill()


def test_a_task_whose_files_grow_past_the_hosts_limit_is_stopped(site):
    host = site.add_host("--task-disk", "4M")
    task_id = site.borrower.submit(host, f"open('big', 'wb').write(b'x' * 2**23); {SLEEP}")
    assert (site.borrower.final(task_id)["reason"], "disk" in host.get()["unenforced_limits"]) == ("out_of_disk", False)


def test_set_up_commands_and_model_caches_count_towards_the_disk_limit(site):
    host, bo = site.add_host("--task-disk", "4M", "--cache", "1M"), site.borrower
    filling = bo.submit(host, "", command=["sh", "-c", 'head -c 8M /dev/zero > "$HF_HOME"; sleep 600'])
    assert bo.final(filling)["reason"] == "out_of_disk"
    until(lambda: not any((host.state_dir / "gputide-cache").iterdir()))
    assert "grew past" in bo.final(bo.submit(host, "pass", setup="head -c 8M /dev/zero > big; sleep 600"))["message"]


def test_taking_the_host_back_ends_a_set_up_command_too(site):
    host, mark = site.add_host(), "600.0456"
    task_id = site.borrower.submit(host, "pass", setup=f"sleep {mark}")
    until(lambda: processes_with(mark))
    site.cli("agent", "reclaim", "--state-dir", host.state_dir)
    until(lambda: not processes_with(mark))
    site.borrower.until(task_id, state="pending")


def test_after_a_reboot_the_task_that_was_running_starts_again(site):
    host, bo = site.add_host(), site.borrower
    task_id = bo.submit(host, SLEEP)
    bo.until_logged(task_id, b"ready")
    descendants = psutil.Process(host.agent.popen.pid).children(recursive=True)
    host.agent.kill()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    host.agent.start()
    until(lambda: bo.log(task_id).count(b"ready") == 2)
    assert "host_lost" in bo.events(f"tasks/{task_id}")


def test_a_revoked_agent_ends_its_tasks_and_says_why(site):
    host, mark = site.add_host(), secrets.token_hex(8)
    site.borrower.until_logged(site.borrower.submit(host, SLEEP, mark, requeue=False), b"ready")
    join = {"join_token": site.owner.ok("POST", f"hosts/{host.id}/join-token/")["join_token"], "secret": "x" * 32}
    site.owner.post(f"{site.url}/agent/v1/join", json=join)
    assert (host.agent.popen.wait(60), processes_with(mark)) == (1, [])
    assert "no longer knows this agent" in host.agent.log.read_text()


def test_the_self_test_lists_what_is_there_and_proves_that_a_task_can_be_ended(site, tmp_path):
    needs.sandbox()
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a"), card("GPU-b", mig=1))
    command = [*site.program, "agent", "check", "--json", "--server", site.url, "--state-dir", tmp_path / "state"]
    done = subprocess.run(command, env=clean_environment(**driver.env), capture_output=True, check=False)
    found = {row["subject"]: row for row in json.loads(done.stdout)}
    of_the_host = ["driver", "GPU 0", "GPU 1", "PyTorch", "disk", "clock", "packages"]
    of_tasks = ["isolation", "limits", "ending", "resuming", "CUDA on GPU 0"]
    assert list(found) == of_the_host + of_tasks
    assert (done.returncode, found["GPU 1"]["ok"], "MIG" in found["GPU 1"]["detail"]) == (1, False, True)
    assert (found["driver"]["detail"], found["ending"]["ok"]) == ("580.65", True)
