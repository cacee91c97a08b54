"""A host whose disk is filled, by a task or by something else."""

from pathlib import Path

import pytest

from tests.support import needs
from tests.support.deployment import from_now
from tests.support.disks import fill
from tests.support.waiting import until

FILLS_THE_DISK = """
import time
open("result", "w").write("kept")
with open("/tmp/scratch", "wb", buffering=0) as scratch:
    try:
        while scratch.write(bytes(2**20)):
            time.sleep(0.05)
    except OSError:
        open("the disk was full", "w").close()
time.sleep(100)
"""
WAITS_FOR_GO = """
import os, time
open("result", "w").write("kept")
print("waiting", flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
os._exit(3)
"""


@pytest.fixture
def cramped_host(site):
    """A host whose state folder is a disk of 128 MiB, in a mount namespace of its own."""
    needs.sandbox()
    needs.root("to mount a small disk")
    mount = 'mount -t tmpfs -o size=128M small {state_dir} && exec "$@"'
    return site.add_host(wrapper=["unshare", "--mount", "sh", "-c", mount, "sh"], gpus="2xT4")


def small_disk_of(host):
    """Only the agent's own view of the file system has the small disk."""
    return Path(f"/proc/{host.agent.popen.pid}/root{host.state_dir}")


def let_go(host):
    for work_folder in small_disk_of(host).glob("attempts/*/box/work"):
        (work_folder / "go").touch()


def test_a_task_that_fills_the_disk_is_stopped_in_time_and_harms_no_other(site, cramped_host):
    running = site.owner.submit(cramped_host, WAITS_FOR_GO, memory_mib=500)
    due_later = site.owner.submit(cramped_host, "pass", not_before=from_now(50 * 60), memory_mib=500)
    site.owner.until_logged(running, b"waiting")

    culprit = site.borrower.run(cramped_host, FILLS_THE_DISK, memory_mib=500)
    assert culprit["reason"] == "out_of_disk"
    assert [output["path"] for output in site.borrower.results(f"tasks/{culprit['id']}/outputs/")] == ["result"]

    assert site.owner.task(due_later)["state"] == "scheduled"
    site.owner.cancel(due_later)
    let_go(cramped_host)
    assert site.owner.final(running)["exit_code"] == 3


def test_a_task_on_a_disk_that_its_owner_fills_keeps_its_outcome_and_its_files(site, cramped_host):
    task_id = site.borrower.submit(cramped_host, WAITS_FOR_GO)
    site.borrower.until_logged(task_id, b"waiting")
    fill(small_disk_of(cramped_host))
    let_go(cramped_host)

    task = site.borrower.final(task_id)
    assert task["exit_code"] == 3
    assert task["attempt"] == 1
    assert site.borrower.output(task_id, "result") == "kept"


def test_inputs_that_the_disk_has_no_room_for_wait_and_harm_no_running_task(site, cramped_host):
    running = site.owner.submit(cramped_host, WAITS_FOR_GO, memory_mib=500)
    site.owner.until_logged(running, b"waiting")
    inputs = [{"upload": site.borrower.upload(bytes(125 * 2**20)), "path": "big"}]
    task_id = site.borrower.submit(cramped_host, "pass", inputs=inputs, memory_mib=500)

    task = site.borrower.until(task_id, state="pending", reason="host_fault")
    assert "has no room for its files" in task["message"]
    let_go(cramped_host)
    assert site.owner.final(running)["exit_code"] == 3


def test_a_set_up_on_a_disk_that_its_owner_has_nearly_filled_waits(site, cramped_host):
    (small_disk_of(cramped_host) / "owners-file").write_bytes(bytes(118 * 2**20))
    task_id = site.borrower.submit(cramped_host, "pass", setup="head -c 4M /dev/zero > built; sleep 100")
    until(lambda: "host_fault" in [event["kind"] for event in site.borrower.results(f"tasks/{task_id}/events/")])
    assert not site.borrower.task(task_id)["final"]


def test_a_full_disk_does_not_keep_a_host_from_its_owner(site, cramped_host):
    task_id = site.borrower.submit(cramped_host, WAITS_FOR_GO, requeue=False)
    site.borrower.until_logged(task_id, b"waiting")
    fill(small_disk_of(cramped_host))
    cramped_host.reclaim_now()
    assert site.borrower.final(task_id)["reason"] == "reclaimed"
