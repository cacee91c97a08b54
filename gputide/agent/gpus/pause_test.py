"""Testing that a task can be paused here, by pausing and resuming `cuda_probe` in the sandbox."""

import inspect
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from gputide.agent.environment import local_jobs, probe_scripts
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.probe_scripts import Probe
from gputide.agent.gpus import cuda_probe
from gputide.agent.gpus.cuda_results import CudaResult, Verdict
from gputide.agent.state import state_files
from gputide.agent.state.pause_room import PauseRoom
from gputide.agent.state.state_files import AttemptFolder, Status
from gputide.agent.supervisor import logfile
from gputide.core import pausing
from gputide.core.protocol import GpuReport

_MEMORY_MIB = 1024
_ROOM_MIB = 2**20
_POLL_SECONDS = 0.02
_STILLNESS_SECONDS = 0.2
_KEPT_OUTPUT_BYTES = 1024


class _Failed(Exception):
    pass


def run(isolation: Isolation, state_dir: Path, gpu: GpuReport) -> CudaResult:
    """The caller makes sure that a real card is idle, and stays so."""
    mode = cuda_probe.WAIT_WITHOUT_CUDA if gpu.simulated else cuda_probe.WAIT_WITH_CUDA
    probe = Probe(inspect.getsource(cuda_probe), [gpu], _MEMORY_MIB, arguments=[mode], pausable=True)
    try:
        with probe_scripts.started(isolation, state_dir, probe) as (folder, supervisor):
            pause_seconds = _pause(folder, supervisor, gpu)
            _resume(folder, supervisor, gpu)
    except _Failed as failure:
        return CudaResult(Verdict.FAILED, str(failure))
    except OSError as error:
        return CudaResult(Verdict.UNKNOWN, f"The test could not run ({error}).")
    if gpu.simulated:
        return CudaResult(Verdict.PASSED, "A task was paused and resumed by the freezer alone, on a simulated card.")
    detail = f"A CUDA task left GPU {gpu.index} in {pause_seconds:.1f} s, went on, and found its memory unchanged."
    return CudaResult(Verdict.PASSED, detail)


def _pause(folder: AttemptFolder, supervisor: subprocess.Popen, gpu: GpuReport) -> float:
    """Return how long the pause took."""
    pulse_file = folder.work / cuda_probe.PULSE_FILE_NAME
    _wait_until(pulse_file.exists, folder, supervisor)
    PauseRoom(folder.path).resize(_ROOM_MIB)
    began_at = time.monotonic()
    local_jobs.grant_time(folder, 0, pause_seconds=pausing.timeout_seconds(gpu.memory_mib or 0))
    _wait_until(folder.is_paused, folder, supervisor)
    pause_seconds = time.monotonic() - began_at

    size_when_paused = pulse_file.stat().st_size
    time.sleep(_STILLNESS_SECONDS)
    if pulse_file.stat().st_size != size_when_paused:
        raise _Failed("A test task went on running while it was paused.")
    return pause_seconds


def _resume(folder: AttemptFolder, supervisor: subprocess.Popen, gpu: GpuReport) -> None:
    (folder.work / cuda_probe.GO_FILE_NAME).touch()
    pause_seconds = pausing.timeout_seconds(gpu.memory_mib or 0)
    local_jobs.grant_time(folder, probe_scripts.MAX_SECONDS, pause_seconds=pause_seconds)
    state_files.write(folder.status_file, Status(attempt=1), durable=False)
    _wait_until(folder.has_ended, folder, supervisor)
    if folder.is_paused():
        raise _Failed("A test task could not go on, since its card was not empty.")
    if not _last_line(folder).startswith(Verdict.PASSED):
        raise _Failed(_explain_end(folder))


def _wait_until(is_done: Callable[[], bool], folder: AttemptFolder, supervisor: subprocess.Popen) -> None:
    """The supervisor ends the test task when its time is up, so this does not wait for ever."""
    while supervisor.poll() is None and not is_done():
        time.sleep(_POLL_SECONDS)
    if not is_done():
        raise _Failed(_explain_end(folder))


def _explain_end(folder: AttemptFolder) -> str:
    if cause := folder.read_status().pause_failure:
        return f"A test task could not be paused and resumed. {cause}"
    return f"A test task ended too soon: {_last_line(folder) or 'it printed nothing'}"


def _last_line(folder: AttemptFolder) -> str:
    return logfile.tail(folder.log, _KEPT_OUTPUT_BYTES).strip().rpartition("\n")[2]
