import getpass
import os
import subprocess
import time

import pytest

from tests.support.deployment import from_now, unix
from tests.support.nvml import StubDriver, card
from tests.support.waiting import until

ACCOUNT = "daemon" if os.geteuid() == 0 else getpass.getuser()


@pytest.fixture
def work():
    with subprocess.Popen(["sleep", "600"], **({"user": ACCOUNT} if os.geteuid() == 0 else {})) as process:
        yield process
        process.kill()


@pytest.fixture
def host(site, work, tmp_path):
    """It ends holds, and the holder is at work on its card."""
    driver = StubDriver(tmp_path)
    driver.show(card("GPU-a", used=4000, pid=work.pid, pid_mib=3990))
    host = site.add_host("--end-holds", gpus=None, env=driver.env)
    site.owner.ok("PATCH", f"hosts/{host.id}/", {"holds": True, "accounts": {"bo": ACCOUNT}})
    return host


def hold(site, host, start_at, seconds):
    return site.borrower.ok(
        "POST", "tasks/", {"hold": True, "host": host.id, "start_at": start_at, "time_seconds": seconds}
    )


def test_a_hold_that_is_extended_while_the_agent_is_down_is_not_ended_by_the_next_agent(site, host, work):
    bo, first = site.borrower, hold(site, host, from_now(0), 10)
    bo.until(first["id"], state="running")
    host.agent.kill()
    bo.ok("POST", f"tasks/{first['id']}/extend/", {"seconds": 600})
    until(lambda: time.time() > unix(first["reserved_until"]))
    host.agent.start()
    until(lambda: any(b'"number":2' in path.read_bytes() for path in host.state_dir.glob("attempts/*/grant.json")))
    assert (bo.task(first["id"])["state"], work.poll()) == ("running", None)
    bo.ok("POST", f"tasks/{first['id']}/cancel/")
    assert (bo.final(first["id"])["state"], work.poll() is None) == ("cancelled", False)


def test_work_goes_on_from_one_hold_into_the_next(site, host, work):
    first = hold(site, host, from_now(0), 10)
    second = hold(site, host, first["reserved_until"], 600)
    site.borrower.until(second["id"], state="running")
    assert (work.poll(), "overstay" in site.borrower.events(f"tasks/{first['id']}")) == (None, False)
    site.borrower.ok("POST", f"tasks/{second['id']}/cancel/")
    site.borrower.final(second["id"])
