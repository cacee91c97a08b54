"""The supervisor: one detached process for each task. It keeps the deadline, even if the agent or the server is down.

In a sandbox it is PID 1 of its own namespace, so no process of the task can escape it, and the kernel kills them all
if it dies. For an unconfined task, it adopts the task's orphans instead.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

from gputide.agent.state import cgroups, state_files
from gputide.agent.state.state_files import AttemptFolder, Launch, Status
from gputide.agent.supervisor import logfile
from gputide.agent.supervisor.deadline import Deadline
from gputide.agent.supervisor.masking import Masker
from gputide.agent.supervisor.pausing import TooLarge
from gputide.agent.supervisor.pieces import Pieces
from gputide.agent.supervisor.processes import ContainerProcesses, TaskProcesses
from gputide.agent.supervisor.stopping import Stopper

_LOG_DRAIN_SECONDS = 5
_MIN_MEASURED_SECONDS = 1
_PR_SET_CHILD_SUBREAPER = 36
# systemd stops the task's scope with SIGWINCH. SIGURG must not be among these, since file leases send it.
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGWINCH)


def main() -> None:
    """Wait for the agent to name an attempt on standard input, supervise it, and write its status."""
    message = sys.stdin.buffer.read()
    if not message:  # The agent does not need this supervisor after all, or has died.
        return
    path, secrets = msgspec.msgpack.decode(message, type=tuple[bytes, dict[str, str]])
    folder = AttemptFolder(Path(os.fsdecode(path)))
    # The agent tells which task a GPU process belongs to by its supervisor's working folder.
    os.chdir(folder.path)

    launch = folder.read_launch()
    stored_grant = folder.read_grant()
    if launch is None or stored_grant is None:
        sys.exit(f"{folder.path} holds no launch or no grant.")
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    launch = launch.with_secrets(secrets)
    deadline = Deadline(folder, stored_grant)
    status = supervise(folder, launch, deadline, Masker(secrets.values()))
    cgroups.remove(launch.cgroups)
    state_files.write(folder.status_file, status)


def supervise(folder: AttemptFolder, launch: Launch, deadline: Deadline, masker: Masker) -> Status:
    """Run the task until it exits or must stop, kill whatever is left of it, and return what happened."""
    shutdown = _listen_for_shutdown()
    if deadline.has_passed() or deadline.is_aborted():
        return Status(ended_at=deadline.now(), stopped=True, cut_for=deadline.early_stop_reason())

    output_reader, output_writer = os.pipe()
    processes = ContainerProcesses(launch, launch.container) if launch.container else TaskProcesses(launch)
    try:
        stopper = Stopper(folder, launch, processes)
    except OSError as error:
        return Status(ended_at=deadline.now(), lost=True, error=f"The host cannot watch its files: {error.strerror}.")

    pieces = Pieces(folder, launch, processes, stopper, deadline, shutdown)
    # Until the task has exited by itself, killing it counts as a stop. That includes a kill after an error here.
    was_stopped = True
    try:
        try:
            processes.start(output_writer)
        except (OSError, subprocess.SubprocessError) as error:
            return Status(ended_at=deadline.now(), lost=True, error=f"The host could not start it: {error}.")
        pieces.record_start()
        os.close(output_writer)
        stopper.start_keeping_checkpoints()
        log_thread = _start_logging(output_reader, folder, launch, masker)
        was_stopped = pieces.run_to_the_end()
    finally:
        cgroups.remove_cpu_limit(launch.cgroups)
        was_warned = deadline.now() <= stopper.last_warned_stop_at + deadline.first_grace_seconds
        stopper.kill(may_interrupt_a_save=was_stopped or was_warned or shutdown.is_set())

    ended_at = deadline.now()
    stopper.record_half_written_files()
    log_thread.join(_LOG_DRAIN_SECONDS)
    pause_failure = pieces.pause_failure if was_stopped else None
    return Status(
        started_at=pieces.started_at,
        ended_at=ended_at,
        exit_code=processes.exit_code,
        stopped=was_stopped,
        lost=pieces.is_lost or shutdown.is_set() or (was_stopped and deadline.is_aborted()),
        cut_for=deadline.early_stop_reason() if was_stopped or was_warned else "",
        out_of_memory=processes.out_of_memory or cgroups.ran_out_of_memory(launch.cgroups),
        peak_memory_mib=cgroups.peak_memory_mib(launch.cgroups),
        cpus_used=None if launch.container else _mean_cpus_used(pieces.run_seconds(until=ended_at)),
        warned=was_warned,
        attempt=pieces.attempt,
        pause_failure=str(pause_failure or ""),
        is_unpausable=pause_failure is not None and pause_failure.would_come_again,
        is_too_large_to_pause=isinstance(pause_failure, TooLarge),
    )


def _listen_for_shutdown() -> threading.Event:
    """Return an event that is set when the supervisor itself is told to end."""
    shutdown = threading.Event()
    for signal_number in _SHUTDOWN_SIGNALS:
        signal.signal(signal_number, lambda *_: shutdown.set())
    return shutdown


def _start_logging(output_reader: int, folder: AttemptFolder, launch: Launch, masker: Masker) -> threading.Thread:
    arguments = (output_reader, folder.log, launch.preamble.encode(), masker)
    thread = threading.Thread(target=logfile.write_from_pipe, args=arguments, daemon=True)
    thread.start()
    return thread


def _mean_cpus_used(run_seconds: float) -> float | None:
    if run_seconds < _MIN_MEASURED_SECONDS:
        return None
    # These times cover the whole task, since the supervisor has waited for each process or for its parent.
    times = os.times()
    cpu_seconds = times.children_user + times.children_system
    return round(cpu_seconds / run_seconds, 2)
