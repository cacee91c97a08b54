"""Starting a task, keeping its deadline and ending all of its processes."""

import secrets
import subprocess
import time

import pytest

from gputide.agent.supervisor import logfile
from tests.agent.supervisor.helpers import supervisor_of
from tests.support.waiting import processes_with, until

DAEMON = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print("daemon up")
        open("up", "w").close()
        time.sleep(600)
    os._exit(0)
while not os.path.exists("up"):
    time.sleep(0.01)
"""
SAVES_WHEN_TOLD = """
import signal, sys, time
def save(*_):
    time.sleep(0.5)
    print("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(600)
"""


@pytest.fixture
def marker():
    """Return a word to put on a task's command line, by which its processes can be found."""
    return secrets.token_hex(8)


def test_no_descendant_outlives_the_command_and_strangers_are_left_alone(host, marker):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        host.run("python", "-c", DAEMON, marker)
        assert processes_with(marker) == []
        assert stranger.poll() is None
        assert not host.folder.read_status().stopped
        stranger.kill()


def test_a_task_that_ignores_sigterm_is_killed_after_its_grace(host, marker):
    host.start("python", "-c", DAEMON + "time.sleep(600)", marker, grace_seconds=0.5)
    host.wait_for_log("daemon up")
    stop_at = time.time()
    host.change_grant(stop_by=stop_at)
    status = host.wait()
    assert processes_with(marker) == []
    assert status.stopped
    assert status.exit_code == 137
    assert status.ended_at >= stop_at + 0.5


def test_the_grace_reaches_a_program_that_a_shell_started(host):
    host.start("sh", "-c", 'python -c "$1"; echo never', "sh", SAVES_WHEN_TOLD, grace_seconds=300)
    host.wait_for_log("ready")
    host.change_grant(stop_by=time.time())
    status = host.wait()
    assert status.stopped
    assert host.log == "ready\nsaved\n"


def test_run_time_counts_from_the_start_of_the_process(host):
    host.start("sleep", "600", run_seconds=0.5)
    status = host.wait()
    assert status.stopped
    assert status.ended_at - status.started_at >= 0.5


def test_the_highest_grant_wins(host):
    host.start("sh", "-c", "echo ready; sleep 1; echo done")
    host.wait_for_log("ready")
    host.change_grant(number=0, stop_by=0)
    status = host.wait()
    assert not status.stopped
    assert host.log == "ready\ndone\n"


def test_a_grant_that_has_run_out_on_the_servers_clock_starts_nothing(host):
    host.start("echo", "ran", server_ahead_seconds=3600)
    status = host.wait()
    assert status.started_at is None
    assert host.log == ""


def test_the_task_dies_with_its_supervisor(sandbox, marker):
    sandbox.start("python", "-c", DAEMON + "time.sleep(600)", marker)
    sandbox.wait_for_log("daemon up")
    supervisor_of(processes_with(marker)[0]).kill()
    status = sandbox.wait()
    assert status.ended_at is None
    assert processes_with(marker) == []


def test_a_missing_program_is_named(host):
    host.start("pyhton", "train.py")
    status = host.wait()
    assert status.exit_code == 127
    assert "pyhton: not found" in host.log


def test_arguments_are_never_read_by_a_shell(host):
    log = host.run("echo", "$(id)", "; *")
    assert log == "$(id) ; *\n"


def test_a_flood_of_output_takes_bounded_room_and_keeps_its_end(sandbox):
    flood = "import sys\nfor _ in range(200): sys.stdout.write('\\r' + 'x' * 999_999)\nprint('the end')"
    sandbox.start("python", "-c", flood)
    until(lambda: sandbox.folder.read_status().ended_at)
    assert sum(path.stat().st_size for path in sandbox.folder.log.iterdir()) <= 10 * 2**20
    assert logfile.read(sandbox.folder.log, 200_000_000) == (200_000_000, b"the end\n")
    assert logfile.read(sandbox.folder.log, 2**20).offset > 180 * 2**20
