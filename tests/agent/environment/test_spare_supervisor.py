"""The supervisor that is kept loaded between tasks."""

import psutil
import pytest

from gputide.agent.environment.isolation import Provisions, Unconfined
from gputide.agent.environment.spare_supervisor import SpareSupervisor
from gputide.agent.state import clock, state_files
from gputide.agent.state.state_files import AttemptFolder, StoredGrant
from gputide.agent.supervisor import logfile
from gputide.core.protocol import Assignment, Grant
from tests.support.waiting import until


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "attempt").mkdir()
    return AttemptFolder(tmp_path / "attempt")


def load_spare_process(spare):
    before = set(psutil.Process().children())
    spare.keep_loaded()
    (process,) = set(psutil.Process().children()) - before
    return process


def test_a_spare_supervises_the_next_task_as_any_other_would(tmp_path, folder):
    isolation = Unconfined()
    spare = SpareSupervisor(isolation, tmp_path)
    process = load_spare_process(spare)
    end = clock.uptime() + 60
    grant = Grant(number=1, gpu_uuids=[], start_by=end, run_seconds=60, grace_seconds=0, stop_by=end, kill_by=end)
    state_files.write(folder.grant_file, StoredGrant(grant, booted_at=0))
    isolation.create_task_folders(folder)
    command = ["sh", "-c", "echo ran; sleep 60"]
    task = Assignment("a", task_id="a", attempt=1, start=0, gpu_uuids=[], cpus=1, memory_mib=64, command=command)
    supervisor = isolation.start(folder, task, [], Provisions(), spare.take(isolation, folder))
    until(lambda: logfile.read(folder.log, 0).data == b"ran\n")
    assert supervisor.pid == process.pid
    assert folder.is_supervised()
    assert spare.take(isolation, folder) is None
    folder.end()
    exit_code = supervisor.wait()
    assert exit_code == 0
    assert folder.read_status().stopped


def test_a_spare_exits_when_no_task_comes_and_is_not_given_to_a_container(tmp_path, folder):
    spare = SpareSupervisor(Unconfined(), tmp_path, kept_seconds=1)
    process = load_spare_process(spare)
    assert spare.take(Unconfined(), folder) is None
    until(lambda: not process.is_running())


def test_a_spare_that_has_died_is_not_handed_out(tmp_path, folder):
    isolation = Unconfined()
    spare = SpareSupervisor(isolation, tmp_path)
    process = load_spare_process(spare)
    process.kill()
    until(lambda: process.status() == psutil.STATUS_ZOMBIE)
    assert spare.take(isolation, folder) is None
