"""Holds on a host that ends the holder's processes when the hold is over."""

import time

import pytest

from gputide.agent.state.state_files import AttemptFolder
from tests.support.deployment import from_now, unix
from tests.support.idle_processes import HOLDER_ACCOUNT, holders_process
from tests.support.nvml import busy_card
from tests.support.waiting import until


@pytest.fixture
def work():
    """The holder's process."""
    with holders_process() as process:
        yield process


@pytest.fixture
def host(site, work, driver):
    """A host that ends holds, with the holder's process on its card."""
    driver.show(busy_card("GPU-a", work.pid))
    host = site.add_host("--end-holds", gpus=None, env=driver.env)
    host.update(holds=True, accounts={"bo": HOLDER_ACCOUNT})
    return host


def book_hold(site, host, start_at, seconds):
    body = {"hold": True, "host": host.id, "start_at": start_at, "time_seconds": seconds}
    return site.borrower.ok("POST", "tasks/", body)


def test_a_hold_that_is_extended_while_the_agent_is_down_is_not_ended_by_the_next_agent(site, host, work):
    bo = site.borrower
    first = book_hold(site, host, from_now(0), 10)
    bo.until(first["id"], state="running")
    host.agent.kill()
    bo.ok("POST", f"tasks/{first['id']}/extend/", {"seconds": 600})
    until(lambda: time.time() > unix(first["reserved_until"]))
    host.agent.start()
    (attempt,) = AttemptFolder.all_in(host.state_dir)
    until(lambda: attempt.read_grant().grant.stop_by > time.time())
    assert bo.task(first["id"])["state"] == "running"
    assert work.poll() is None
    bo.cancel(first["id"])
    assert bo.final(first["id"])["state"] == "cancelled"
    assert work.poll() is not None


def test_work_goes_on_from_one_hold_into_the_next(site, host, work):
    first = book_hold(site, host, from_now(0), 10)
    second = book_hold(site, host, first["reserved_until"], 600)
    site.borrower.until(second["id"], state="running")
    assert work.poll() is None
    assert "overstay" not in site.borrower.event_kinds(f"tasks/{first['id']}")
    site.borrower.cancel(second["id"])
    site.borrower.final(second["id"])
