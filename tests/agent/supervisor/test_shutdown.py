"""Signals that are sent to the supervisor itself."""

import secrets
import signal

from tests.agent.supervisor.helpers import supervisor_of
from tests.support.waiting import processes_with

WAITS_FOR_A_FILE = """
import os, time
print("ready")
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def start_and_find_supervisor(host):
    marker = secrets.token_hex(8)
    host.start("python", "-c", WAITS_FOR_A_FILE, marker)
    host.wait_for_log("ready")
    return supervisor_of(processes_with(marker)[-1])


def test_the_signal_with_which_systemd_stops_a_scope_stops_the_task_through_no_fault_of_its_own(host):
    supervisor = start_and_find_supervisor(host)
    supervisor.send_signal(signal.SIGWINCH)
    status = host.wait()
    assert status.stopped
    assert status.lost


def test_the_signal_with_which_a_file_lease_announces_a_writer_stops_nothing(host):
    supervisor = start_and_find_supervisor(host)
    supervisor.send_signal(signal.SIGURG)
    (host.folder.work / "go").touch()
    status = host.wait()
    assert status.exit_code == 0
    assert not status.lost
