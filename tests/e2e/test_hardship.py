"""Full disks, wrong clocks and slow clients."""

import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.deployment import unix
from tests.support.waiting import until

FILLS_THE_DISK = """
import os, sys, time
open("result", "w").write("kept")
print("filling")
with open("/tmp/ballast", "wb", buffering=0) as ballast:
    try:
        while ballast.write(bytes(4096)):
            pass
    except OSError:
        open("full", "w").close()
time.sleep(float(sys.argv[1]))
os._exit(3)
"""
# The agent's own reading of the wall clock is an hour behind, and falls another hour behind every second.
WRONG_CLOCK = """
import runpy, sys, time
real, began = time.time, time.time()
time.time = lambda: real() - 3600 * (1 + int(real() - began))
sys.argv = sys.argv[3:]
runpy.run_module("gputide", run_name="__main__")
"""


@pytest.fixture
def cramped_host(site):
    """A host whose state folder is a disk of 2 MiB, in a mount namespace of its own."""
    needs.sandbox()
    needs.root("to mount a small disk")
    mount = 'mount -t tmpfs -o size=2M small {state_dir} && exec "$@"'
    return site.add_host(wrapper=["unshare", "--mount", "sh", "-c", mount, "sh"])


def test_a_task_that_fills_the_disk_keeps_its_outcome_and_its_files(site, cramped_host):
    task = site.borrower.run(cramped_host, FILLS_THE_DISK, "0")
    assert task["state"] == "failed"
    assert task["exit_code"] == 3
    assert task["attempt"] == 1
    assert site.borrower.output(task["id"], "result") == "kept"


def test_a_full_disk_does_not_keep_a_host_from_its_owner(site, cramped_host):
    task_id = site.borrower.submit(cramped_host, FILLS_THE_DISK, "100", requeue=False)
    # Only the agent's own view of the file system has the small disk.
    attempts = Path(f"/proc/{cramped_host.agent.popen.pid}/root{cramped_host.state_dir}/attempts")
    until(lambda: any(attempts.glob("*/box/work/full")))
    cramped_host.reclaim_now()
    assert site.borrower.final(task_id)["reason"] == "reclaimed"


def test_a_host_whose_clock_is_wrong_and_jumps_keeps_the_servers_time(site):
    host = site.add_host(wrapper=[sys.executable, "-c", WRONG_CLOCK])
    task = site.borrower.run(host, "import time; time.sleep(100)", time_seconds=2)
    assert task["state"] == "timeout"
    assert unix(task["ended_at"]) - unix(task["started_at"]) >= 2
    assert unix(task["created_at"]) <= unix(task["started_at"]) <= unix(task["ended_at"]) <= time.time() + 1


def test_clients_that_do_not_read_their_downloads_hold_up_nothing_else(site):
    host = site.add_host()
    bo = site.borrower
    task_id = bo.submit(host, "open('big', 'wb').truncate(32 * 2**20)")
    bo.final(task_id)
    request = f"GET /api/v1/tasks/{task_id}/outputs/big HTTP/1.1\r\nHost: localhost\r\n"
    with ExitStack() as stack:
        readers = [stack.enter_context(socket.create_connection(("127.0.0.1", site.port))) for _ in range(34)]
        for reader in readers:
            reader.sendall(f"{request}Authorization: Bearer {bo.token}\r\n\r\n".encode())
        assert readers[0].recv(12) == b"HTTP/1.1 200"
        assert bo.get(f"hosts/{host.id}/", timeout=30).json()["status"] == "online"
