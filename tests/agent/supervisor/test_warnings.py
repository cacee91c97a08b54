"""The signal that warns a task of its stop."""

import time

import pytest

RESUMABLE = {"snapshot_seconds": 900}
WARNED = {"signal": "USR1", "signal_lead_seconds": 100}
LISTENS = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_: print("warned"))
print("ready")
time.sleep(600)
"""


@pytest.mark.parametrize("prelude", ["", "trap 'echo bye' EXIT;"], ids=["plain", "exit trap"])
def test_a_warning_reaches_the_program_and_spares_the_shell_that_started_it(host, prelude):
    host.start("bash", "-c", f'{prelude} python -c "$1"; echo after', "bash", LISTENS, assignment=WARNED)
    host.wait_for_log("ready")
    host.change_grant(stop_by=time.time() + 99)
    host.wait_for_log("warned")
    host.change_grant(number=3, stop_by=time.time())
    status = host.wait()
    assert status.stopped
    assert status.warned
    assert host.log.split()[:2] == ["ready", "warned"]
    assert host.log.count("warned") == 1


def test_a_checkpoint_that_takes_half_the_notice_is_saved(host):
    script = LISTENS.replace('print("warned")', '(time.sleep(0.6), open("model", "w").write("all"), exit())')
    host.start("python", "-c", script, run_seconds=100, assignment=WARNED | RESUMABLE)
    status = host.wait()
    assert not status.stopped
    assert status.warned
    assert (host.folder.work / "model").read_text() == "all"


def test_an_exit_that_follows_a_warning_is_known_as_such_although_the_stop_was_put_off(host):
    script = LISTENS.replace('print("warned")', 'print("warned") or time.sleep(1) or exit()')
    host.start("python", "-c", script, run_seconds=100, assignment=WARNED)
    host.wait_for_log("warned")
    host.change_grant(run_seconds=500)
    status = host.wait()
    assert status.warned


@pytest.mark.parametrize("assignment", [{}, WARNED], ids=["none asked for", "nothing listens"])
def test_no_signal_comes_early(host, assignment):
    handlers = "pass" if assignment else "[signal.signal(n, lambda n, _: print(n)) for n in (1, 2, 10, 12, 15)]"
    script = f"import signal, time; {handlers}; time.sleep(0.6); print('undisturbed')"
    log = host.run("python", "-c", script, run_seconds=50, assignment=assignment)
    assert log == "undisturbed\n"
