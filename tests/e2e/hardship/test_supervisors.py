"""A supervisor that is stopped or killed."""

import signal
from contextlib import suppress

import psutil
import pytest

from gputide.agent.supervisor.watchdog import SUPERVISOR_MODULE
from tests.support.deployment import unix
from tests.support.waiting import processes_with, python_process_with, until

STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); print('running', flush=True); time.sleep(100)"
# Its child clears its environment, leaves the session, and is left without a parent.
HIDES_A_CHILD = """
import subprocess, sys, time
sleep = [sys.executable, "-c", "import time; time.sleep(100)", sys.argv[1] + "-child"]
subprocess.run(["sh", "-c", '"$@" &', "sh", *sleep], env={}, start_new_session=True)
print("running", flush=True)
time.sleep(100)
"""


def supervisor_of(marker):
    return next(parent for parent in python_process_with(marker).parents() if SUPERVISOR_MODULE in parent.cmdline())


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["as usual", "unconfined"])
def test_a_task_whose_supervisor_is_stopped_ends_on_time(site, marker, flags):
    host = site.add_host(*flags)
    task_id = site.borrower.submit(host, STUBBORN, marker, time_seconds=4, grace_seconds=0)
    site.borrower.until_logged(task_id, b"running")
    supervisor_of(marker).suspend()

    task = site.borrower.final(task_id)
    assert task["state"] == "timeout"
    assert unix(task["ended_at"]) - unix(task["reserved_until"]) < 5
    assert not processes_with(marker)


def test_a_task_is_killed_even_if_its_supervisor_is_stopped_again_and_again(site, marker):
    host = site.add_host()
    task_id = site.borrower.submit(host, STUBBORN, marker, time_seconds=4, grace_seconds=2)
    site.borrower.until_logged(task_id, b"running")
    supervisor = supervisor_of(marker)

    def is_gone_with_supervisor_stopped():
        with suppress(psutil.Error):
            supervisor.suspend()
        return not processes_with(marker)

    until(is_gone_with_supervisor_stopped, every=0.001)
    assert site.borrower.final(task_id)["state"] == "timeout"


def test_the_owners_own_reclaim_works_with_the_agent_killed_and_the_supervisor_stopped(site, marker):
    host = site.add_host()
    task_id = site.borrower.submit(host, STUBBORN, marker, requeue=False)
    site.borrower.until_logged(task_id, b"running")
    host.agent.kill()
    supervisor_of(marker).suspend()

    assert host.command("reclaim").returncode == 0
    assert not processes_with(marker)


def test_the_owners_own_reclaim_ends_an_unconfined_task_whose_agent_and_supervisor_were_killed(site, marker):
    host = site.add_host("--unconfined")
    task_id = site.borrower.submit(host, HIDES_A_CHILD, marker, requeue=False)
    site.borrower.until_logged(task_id, b"running")
    until(lambda: processes_with(f"{marker}-child"))
    host.agent.kill()
    supervisor_of(marker).send_signal(signal.SIGKILL)

    assert host.command("reclaim").returncode == 0
    assert not processes_with(f"{marker}-child")


@pytest.mark.parametrize("is_agent_killed", [False, True], ids=["agent alive", "agent killed"])
def test_nothing_is_left_of_an_unconfined_task_once_it_is_called_ended(site, marker, is_agent_killed):
    host = site.add_host("--unconfined")
    task_id = site.borrower.submit(host, HIDES_A_CHILD, marker, requeue=False)
    site.borrower.until_logged(task_id, b"running")
    until(lambda: processes_with(f"{marker}-child"))
    if is_agent_killed:
        host.agent.kill()
    supervisor_of(marker).send_signal(signal.SIGKILL)
    if is_agent_killed:
        assert site.borrower.task(task_id)["ended_at"] is None
        host.agent.start()

    until(lambda: site.borrower.task(task_id)["ended_at"])
    assert not processes_with(marker)
    assert not processes_with(f"{marker}-child")
