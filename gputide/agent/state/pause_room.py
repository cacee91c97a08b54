"""The memory that an owner has set aside for paused tasks, and who has it.

Supervisors take their part of it by themselves, since they must be able to pause a task with the agent down.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

from gputide.agent.state import file_locks, state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.pausing import is_too_young_for_room
from gputide.core.protocol import Grant

_SIZE_FILE_NAME = "pause-room.json"
_LOCK_FILE_NAME = "pause-room.lock"
FILE_NAMES = (_SIZE_FILE_NAME, _LOCK_FILE_NAME)
_LOCK_WAIT_SECONDS = 1
_POLL_SECONDS = 0.005


class PausedTask(NamedTuple):
    folder: AttemptFolder
    task_id: str
    gpu_uuid: str
    memory_mib: int
    paused_at: float


def list_paused(state_dir: Path) -> list[PausedTask]:
    """Return the tasks that stand paused on this host, with the one that was paused first at the top."""
    tasks = []
    for folder in AttemptFolder.all_in(state_dir):
        status = folder.read_status()
        assignment = folder.read_assignment()
        if assignment and status.ended_at and status.paused_mib is not None and folder.is_supervised():
            gpu_uuid = assignment.gpu_uuids[0]
            tasks.append(PausedTask(folder, assignment.task_id, gpu_uuid, status.paused_mib, status.ended_at))
    return sorted(tasks, key=lambda task: task.paused_at)


class PauseRoom:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    @property
    def size_mib(self) -> int:
        return state_files.read(self._state_dir / _SIZE_FILE_NAME, int) or 0

    def resize(self, size_mib: int) -> list[PausedTask]:
        """Set the size, and return the paused tasks that no longer fit. The caller ends them."""
        if size_mib != self.size_mib:
            state_files.write(self._state_dir / _SIZE_FILE_NAME, size_mib)
        left_mib = size_mib
        excess = []
        for task in list_paused(self._state_dir):
            if task.memory_mib <= left_mib:
                left_mib -= task.memory_mib
            else:
                excess.append(task)
        return excess

    def take(self, folder: AttemptFolder, grant: Grant, needed_mib: int, *, ran_seconds: float) -> bool:
        """Take room for an attempt, in place of any that it has, and return whether there was enough."""
        lock = self._lock()
        if lock is None:
            return False
        try:
            others = [other for other in AttemptFolder.all_in(self._state_dir) if other.path != folder.path]
            left_mib = self.size_mib - sum(map(_taken_or_promised_mib, others))
            if not grant.pause_mib and not folder.pause_claim_file.exists():
                if is_too_young_for_room(ran_seconds, left_mib, self.size_mib):
                    return False
                # The tasks that began earlier have more work to lose. Each is taken to need as much as this one.
                left_mib -= needed_mib * sum(_may_need_room_first(other, folder) for other in others)
            if needed_mib > grant.pause_mib:
                left_mib -= grant.pause_mib_of_later_tasks
            if needed_mib > left_mib:
                return False
            state_files.write(folder.pause_claim_file, needed_mib, durable=False)
            return True
        finally:
            os.close(lock)

    def _lock(self) -> int | None:
        """The wait is short, since the caller has a deadline to keep, and the lock's holder may be stuck."""
        give_up_at = time.monotonic() + _LOCK_WAIT_SECONDS
        while time.monotonic() < give_up_at:
            lock = file_locks.try_lock(self._state_dir / _LOCK_FILE_NAME)
            if lock is not None:
                return lock
            time.sleep(_POLL_SECONDS)
        return None

    def give_back(self, folder: AttemptFolder) -> None:
        folder.pause_claim_file.unlink(missing_ok=True)


def _taken_or_promised_mib(folder: AttemptFolder) -> int:
    if not folder.is_supervised():
        return 0
    if taken_mib := state_files.read(folder.pause_claim_file, int):
        return taken_mib
    stored = folder.read_grant()
    return stored.grant.pause_mib if stored else 0


def _may_need_room_first(other: AttemptFolder, folder: AttemptFolder) -> bool:
    """Return whether `other` began before `folder`, and may be paused although it has no room yet."""
    stored = other.read_grant()
    if stored is None or not stored.grant.pause_seconds:
        return False
    if not other.is_supervised() or _taken_or_promised_mib(other):
        return False
    status = other.read_status()
    if status.started_at is None or status.ended_at:
        return False
    return status.started_at < (folder.read_status().started_at or 0)
