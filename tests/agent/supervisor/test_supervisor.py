import secrets
import subprocess
import time

import pytest

from gputide.agent.supervisor import logfile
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
def mark():
    return secrets.token_hex(8)


def test_no_descendant_outlives_the_command_and_strangers_are_left_alone(bench, mark):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        bench.run("python", "-c", DAEMON, mark)
        assert (processes_with(mark), stranger.poll(), bench.folder.status().stopped) == ([], None, False)
        stranger.kill()


def test_a_task_that_ignores_sigterm_is_killed_after_its_grace(bench, mark):
    bench.start("python", "-c", DAEMON + "time.sleep(600)", mark, grace=0.5)
    bench.await_log("daemon up")
    bench.regrant(stop_by=(stop_at := time.time()))
    status = bench.wait()
    assert (processes_with(mark), status.stopped, status.exit_code) == ([], True, 137)
    assert status.ended_at >= stop_at + 0.5


def test_the_grace_reaches_a_program_that_a_shell_started(bench):
    bench.start("sh", "-c", 'python -c "$1"; echo never', "sh", SAVES_WHEN_TOLD, grace=300)
    bench.await_log("ready")
    bench.regrant(stop_by=time.time())
    assert (bench.wait().stopped, bench.log) == (True, "ready\nsaved\n")


def test_run_time_counts_from_the_start_of_the_process(bench):
    bench.start("sleep", "600", run=0.5)
    status = bench.wait()
    assert (status.stopped, status.ended_at - status.started_at >= 0.5) == (True, True)


def test_the_highest_grant_wins(bench):
    bench.start("sh", "-c", "echo ready; sleep 1; echo done")
    bench.await_log("ready")
    bench.regrant(number=0, stop_by=0)
    assert (bench.wait().stopped, bench.log) == (False, "ready\ndone\n")


def test_a_grant_that_has_run_out_on_the_servers_clock_starts_nothing(bench):
    bench.start("echo", "ran", server_ahead=3600)
    assert (bench.wait().started_at, bench.log) == (None, "")


def test_the_task_dies_with_its_supervisor(sandbox, mark):
    sandbox.start("python", "-c", DAEMON + "time.sleep(600)", mark)
    sandbox.await_log("daemon up")
    next(p for p in processes_with(mark)[0].parents() if "gputide.agent.supervisor" in p.cmdline()).kill()
    assert (sandbox.wait().ended_at, processes_with(mark)) == (None, [])


def test_a_missing_program_is_named(bench):
    bench.start("pyhton", "train.py")
    assert (bench.wait().exit_code, "pyhton: not found" in bench.log) == (127, True)


def test_arguments_are_never_read_by_a_shell(bench):
    assert bench.run("echo", "$(id)", "; *") == "$(id) ; *\n"


def test_a_flood_of_output_takes_bounded_room_and_keeps_its_end(sandbox):
    flood = "import sys\nfor _ in range(200): sys.stdout.write('\\r' + 'x' * 999_999)\nprint('the end')"
    sandbox.start("python", "-c", flood)
    until(lambda: sandbox.folder.status().ended_at)
    assert sum(path.stat().st_size for path in sandbox.folder.log.iterdir()) <= 10 * 2**20
    assert logfile.read(sandbox.folder.log, 200_000_000) == (200_000_000, b"the end\n")
    assert logfile.read(sandbox.folder.log, 2**20)[0] > 180 * 2**20
