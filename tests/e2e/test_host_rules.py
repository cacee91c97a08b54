"""What an owner sets on the host itself."""

import json
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil

from tests.support import needs
from tests.support.deployment import clean_environment, from_now, unix
from tests.support.idle_processes import idle_process
from tests.support.nvml import busy_card, card
from tests.support.waiting import processes_with, python_process_with, until

SLEEP = "print('ready'); import time; time.sleep(600)"


def test_an_owner_takes_the_host_back_with_no_server_and_no_agent(site, marker):
    bo = site.borrower
    host = site.add_host(relayed=True)
    task_id = bo.submit(host, SLEEP, marker)
    bo.until_logged(task_id, b"ready")
    host.link.cut()
    host.agent.kill()
    result = site.cli("agent", "reclaim", "--state-dir", host.state_dir)
    assert "1 task stopped" in result.stderr
    assert processes_with(marker) == []

    host.link.mend()
    host.agent.start()
    bo.until(task_id, state="pending", attempt=1)
    until(lambda: [reclaim["status"] for reclaim in host.get()["reclaims"]] == ["free"])
    assert "reclaimed" in bo.event_kinds(f"tasks/{task_id}")
    refused = site.owner.delete(f"hosts/{host.id}/reclaim/")
    assert refused.json()["code"] == "reclaimed_locally"

    site.cli("agent", "reclaim", "--state-dir", host.state_dir, "--undo")
    host.update(turnover_seconds=1)  # Any change brings the next heartbeat forward.
    bo.until(task_id, state="running", attempt=2)


def test_the_agents_own_cards_and_hours_cap_the_servers_windows(site):
    opens = (datetime.now(UTC) + timedelta(hours=1)).replace(second=0, microsecond=0)
    hours = f"{opens:%H:%M}-{opens + timedelta(hours=1):%H:%M}"
    host = site.add_host("--gpus", "1", "--hours", hours, "--tz", "UTC", gpus="2xT4")
    task = site.borrower.until(site.borrower.submit(host, "pass"), state="scheduled")
    assert unix(task["planned_start"]) == opens.timestamp()
    assert task["gpu_uuids"] == [host.get()["gpus"][1]["uuid"]]
    quote = site.borrower.ok("POST", "quotes/", {"command": ["true"], "host": host.id, "start_at": from_now(60)})
    assert not quote["fits"]


def test_a_task_gives_way_to_the_owners_process_but_not_to_its_own(site, driver, marker):
    bo = site.borrower
    driver.show(card("GPU-a"))
    host = site.add_host("--yield-after", "1s", gpus=None, env=driver.env)
    task_id = bo.submit(host, SLEEP, marker, requeue=False)
    bo.until_logged(task_id, b"ready")

    def show_on_the_card(pid):
        driver.show(busy_card("GPU-a", pid))
        host.update(turnover_seconds=0)  # Any change brings the next heartbeat forward.

    show_on_the_card(python_process_with(marker).pid)
    until(lambda: [process["task_id"] for process in host.get()["gpus"][0]["processes"]] == [task_id])
    (early_stop_file,) = host.state_dir.glob("attempts/*/cut.json")
    assert json.loads(early_stop_file.read_text())["reason"] == ""

    with idle_process() as owners_process:
        show_on_the_card(owners_process.pid)
        assert bo.final(task_id)["reason"] == "reclaimed"
        assert owners_process.poll() is None


def test_a_task_whose_files_grow_past_the_hosts_limit_is_stopped(site):
    host = site.add_host("--task-disk", "4M")
    task_id = site.borrower.submit(host, f"open('big', 'wb').write(b'x' * 2**23); {SLEEP}")
    assert site.borrower.final(task_id)["reason"] == "out_of_disk"
    assert "disk" not in host.get()["unenforced_limits"]


def test_set_up_commands_and_model_caches_count_towards_the_disk_limit(site):
    host = site.add_host("--task-disk", "4M", "--cache", "1M")
    bo = site.borrower
    filling = bo.submit(host, "", command=["sh", "-c", 'head -c 8M /dev/zero > "$HF_HOME"; sleep 600'])
    assert bo.final(filling)["reason"] == "out_of_disk"
    until(lambda: not any((host.state_dir / "gputide-cache").iterdir()))
    task = bo.run(host, "pass", setup="head -c 8M /dev/zero > big; sleep 600")
    assert "grew past" in task["message"]


def test_taking_the_host_back_ends_a_set_up_command_too(site):
    host = site.add_host()
    marker = "600.0456"  # No other process sleeps for just this long.
    task_id = site.borrower.submit(host, "pass", setup=f"sleep {marker}")
    until(lambda: processes_with(marker))
    site.cli("agent", "reclaim", "--state-dir", host.state_dir)
    until(lambda: not processes_with(marker))
    site.borrower.until(task_id, state="pending")


def test_after_a_reboot_the_task_that_was_running_starts_again(site):
    host = site.add_host()
    bo = site.borrower
    task_id = bo.submit(host, SLEEP)
    bo.until_logged(task_id, b"ready")
    descendants = psutil.Process(host.agent.popen.pid).children(recursive=True)
    host.agent.kill()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    host.agent.start()
    until(lambda: bo.log(task_id).count(b"ready") == 2)
    assert "host_lost" in bo.event_kinds(f"tasks/{task_id}")


def test_a_revoked_agent_ends_its_tasks_and_says_why(site, marker):
    host = site.add_host()
    task_id = site.borrower.submit(host, SLEEP, marker, requeue=False)
    site.borrower.until_logged(task_id, b"ready")
    # Another agent joins as this host, which revokes the first one's secret.
    join_token = site.owner.ok("POST", f"hosts/{host.id}/join-token/")["join_token"]
    site.owner.post(f"{site.url}/agent/v1/join", json={"join_token": join_token, "secret": "x" * 32})
    assert host.agent.popen.wait(60) == 1
    assert processes_with(marker) == []
    assert "no longer knows this agent" in host.agent.log.read_text()


def test_the_self_test_lists_what_is_there_and_proves_that_a_task_can_be_ended(site, driver, tmp_path):
    needs.sandbox()
    driver.show(card("GPU-a"), card("GPU-b", mig=1))
    command = [*site.program, "agent", "check", "--json", "--server", site.url, "--state-dir", tmp_path / "state"]
    result = subprocess.run(command, env=clean_environment(**driver.env), capture_output=True, check=False)
    findings = {finding["subject"]: finding for finding in json.loads(result.stdout)}
    host_subjects = ["driver", "GPU 0", "GPU 1", "PyTorch", "disk", "clock", "packages"]
    task_subjects = ["isolation", "limits", "ending", "resuming", "CUDA on GPU 0"]
    assert list(findings) == host_subjects + task_subjects
    assert result.returncode == 1
    assert findings["GPU 1"]["ok"] is False
    assert "MIG" in findings["GPU 1"]["detail"]
    assert findings["driver"]["detail"] == "580.65"
    assert findings["ending"]["ok"] is True
