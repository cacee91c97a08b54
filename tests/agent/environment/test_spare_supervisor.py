import psutil
import pytest

from gputide.agent.environment.isolation import Provisions, Unconfined
from gputide.agent.environment.spare_supervisor import Spare
from gputide.agent.state import clock, state_files
from gputide.agent.state.state_files import AttemptFolder, HeldGrant
from gputide.agent.supervisor import logfile
from gputide.core.protocol import Assignment, Grant
from tests.support.waiting import until


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "attempt").mkdir()
    return AttemptFolder(tmp_path / "attempt")


def kept(spare):
    before = set(psutil.Process().children())
    spare.keep()
    (process,) = set(psutil.Process().children()) - before
    return process


def test_a_spare_supervises_the_next_task_as_any_other_would(tmp_path, folder):
    spare = Spare(isolation := Unconfined(), tmp_path)
    process = kept(spare)
    end = clock.uptime() + 60
    state_files.write(folder.grant_file, HeldGrant(Grant(1, [], end, 60, 0, end, end), 0))
    isolation.furnish(folder)
    task = Assignment("a", "a", 1, 0, [], 1, 64, ["sh", "-c", "echo ran; sleep 60"])
    supervisor = isolation.start(folder, task, [], Provisions(), spare.take(isolation, folder))
    until(lambda: logfile.read(folder.log, 0)[1] == b"ran\n")
    assert (supervisor.pid, folder.is_supervised(), spare.take(isolation, folder)) == (process.pid, True, None)
    folder.end()
    assert (supervisor.wait(), folder.status().stopped) == (0, True)


def test_it_goes_when_no_task_comes_and_is_not_given_to_a_container(tmp_path, folder):
    spare = Spare(Unconfined(), tmp_path, kept_seconds=1)
    process = kept(spare)
    assert spare.take(Unconfined(), folder) is None
    until(lambda: not process.is_running())


def test_one_that_has_died_is_not_handed_out(tmp_path, folder):
    spare = Spare(isolation := Unconfined(), tmp_path)
    (process := kept(spare)).kill()
    until(lambda: process.status() == psutil.STATUS_ZOMBIE)
    assert spare.take(isolation, folder) is None
