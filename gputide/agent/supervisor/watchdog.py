"""Ending a task whose supervisor is alive but does not act, such as one that has been sent SIGSTOP.

This runs outside the supervisor: in the agent, and in the owner's `gputide agent reclaim`.
"""

import logging
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import psutil

from gputide.agent.state.state_files import AttemptFolder, Container
from gputide.agent.supervisor import leftovers, signalling
from gputide.agent.supervisor.deadline import Deadline

logger = logging.getLogger(__name__)

SUPERVISOR_MODULE = "gputide.agent.supervisor"
_WAKE_AFTER_SECONDS = 0.5
_KILL_TASK_AFTER_SECONDS = 2
# After the kill, a healthy supervisor may still be busy with the task's log and files.
_KILL_SUPERVISOR_AFTER_SECONDS = 60
_ENGINE_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.02


class Watchdog:
    def __init__(self, folder: AttemptFolder) -> None:
        self._folder = folder
        self._aborted_at = inf

    def check(self) -> None:
        """Wake a supervisor that is late, and do its work if that does not help. Call this twice a second."""
        # This is read first, since a paused task gets its next grant before it ceases to be paused.
        is_paused = self._folder.is_paused()
        stored_grant = self._folder.read_grant() if self._folder.is_supervised() else None
        if stored_grant is None or not self._folder.was_launched():
            self._aborted_at = inf
            return
        deadline = Deadline(self._folder, stored_grant)
        deadline.started_at = self._folder.read_status().started_at or inf
        now = deadline.now()
        if deadline.is_aborted():
            self._aborted_at = min(self._aborted_at, now)
        stop_at = self._aborted_at
        kill_at = self._aborted_at
        if not is_paused:
            stop_at = min(stop_at, deadline.stop_at())
            # After a pause that fails, the grace is still to come.
            kill_at = min(kill_at, deadline.kill_at(stop_at + deadline.grant.pause_seconds))
        if now < stop_at + _WAKE_AFTER_SECONDS:
            return

        supervisors = self._find_supervisor_processes()
        signalling.send(supervisors, signal.SIGCONT)
        if now >= kill_at + _KILL_TASK_AFTER_SECONDS:
            self._kill_task(supervisors)
        if now >= kill_at + _KILL_SUPERVISOR_AFTER_SECONDS:
            logger.warning("The supervisor in %s does not act, and is killed.", self._folder.path)
            signalling.send(supervisors, signal.SIGKILL)

    def kill_leftovers(self, token_variable: str) -> None:
        """Kill what is left of a task whose supervisor has been killed, without waiting for an agent to do it."""
        launch = self._folder.read_launch()
        assignment = self._folder.read_assignment()
        if launch is None or assignment is None or leftovers.was_launched_from_another_folder(self._folder):
            return
        if launch.container:
            _kill_container(launch.container)
        else:
            leftovers.kill(self._folder, token_variable, assignment.token)

    def _find_supervisor_processes(self) -> list[psutil.Process]:
        """Return the supervisor and, for a sandbox, the process that started it. Both have the attempt's lock."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if SUPERVISOR_MODULE not in process.cmdline():
                    continue
                if any(file.path == str(self._folder.lock_file) for file in process.open_files()):
                    found.append(process)
        return found

    def _kill_task(self, supervisors: list[psutil.Process]) -> None:
        launch = self._folder.read_launch()
        if launch and launch.container:
            _kill_container(launch.container)
            return
        # A supervisor adopts its task's orphans, so all of the task's processes descend from it.
        for supervisor in supervisors:
            with suppress(psutil.Error):
                descendants = [child for child in supervisor.children(recursive=True) if child not in supervisors]
                signalling.send(descendants, signal.SIGKILL)


def watch_until_stopped(folders: Sequence[AttemptFolder], is_stopped: Callable[[AttemptFolder], bool]) -> None:
    """Wait for attempts that have been told to stop. This is for the owner's commands, which need no agent."""
    watchdogs = [Watchdog(folder) for folder in folders]
    while not all(map(is_stopped, folders)):
        for watchdog in watchdogs:
            watchdog.check()
        time.sleep(_POLL_SECONDS)


def _kill_container(container: Container) -> None:
    command = [container.engine, "kill", container.name]
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(command, capture_output=True, timeout=_ENGINE_TIMEOUT_SECONDS, check=False)
