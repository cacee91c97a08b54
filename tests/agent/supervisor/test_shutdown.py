import secrets
import signal

from tests.support.waiting import processes_with

WAITS_FOR_A_FILE = """
import os, time
print("ready")
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def start(bench):
    """Return the task's supervisor."""
    mark = secrets.token_hex(8)
    bench.start("python", "-c", WAITS_FOR_A_FILE, mark)
    bench.await_log("ready")
    return next(p for p in processes_with(mark)[-1].parents() if "gputide.agent.supervisor" in p.cmdline())


def test_the_signal_with_which_systemd_stops_a_scope_stops_the_task_through_no_fault_of_its_own(bench):
    start(bench).send_signal(signal.SIGWINCH)
    status = bench.wait()
    assert status.stopped
    assert status.lost


def test_the_signal_with_which_a_file_lease_announces_a_writer_stops_nothing(bench):
    start(bench).send_signal(signal.SIGURG)
    (bench.folder.work / "go").touch()
    status = bench.wait()
    assert status.exit_code == 0
    assert not status.lost
