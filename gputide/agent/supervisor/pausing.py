"""Pausing a task at its stop, keeping it, and letting it go on under its next grant.

The driver does its part in a thread of the task, so the task is frozen only after that, and is thawed before it.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

from gputide.agent.state import cgroups
from gputide.agent.state.freezer import Freezer
from gputide.agent.state.pause_room import PauseRoom
from gputide.agent.state.state_files import AttemptFolder, Launch, Pausing
from gputide.agent.supervisor.deadline import Deadline
from gputide.agent.supervisor.gpu_checkpoint import Card, CardUse, PauseFailed, RealCard, SimulatedCard
from gputide.core.pausing import MAX_PAUSED_SECONDS
from gputide.core.units import describe_mib

_POLL_SECONDS = 0.02
_PAUSED_POLL_SECONDS = 0.2
# The driver needs some memory of its own while it copies.
_COPYING_MARGIN_MIB = 512
# A step begins a moment late, and has had all of its time nonetheless.
_LATENESS_SECONDS = 0.5


class NoRoom(PauseFailed):
    """The task has not been touched, so it can run on to its stop."""


class TooLarge(NoRoom):
    """The task would not fit even if no other were paused here."""


class Pauser:
    def __init__(
        self, folder: AttemptFolder, launch: Launch, pausing: Pausing, deadline: Deadline, shutdown: threading.Event
    ) -> None:
        self._folder = folder
        self._groups = launch.cgroups
        self._memory_limit_mib = pausing.memory_limit_mib
        self._room = PauseRoom(Path(pausing.state_dir))
        self._deadline = deadline
        self._shutdown = shutdown
        self._card: Card = SimulatedCard()
        if pausing.gpu_uuid:
            self._card = RealCard(pausing.gpu_uuid, self._raise_if_out_of_time)
        self._step_began_at = 0.0
        self._step_seconds = 0.0
        """The time for a pause. The restore has as long, whether or not the next grant allows another pause."""
        self._is_restoring = False
        self._moved_pids: list[int] = []
        self._moved_mib = 0
        self.held_mib = 0
        """The memory that the task takes while it is paused."""

    def pause(self) -> None:
        """Take the task off its card and freeze it, or raise PauseFailed."""
        self._step_began_at = self._deadline.now()
        self._step_seconds = self._deadline.grant.pause_seconds
        self._is_restoring = False
        try:
            before = self._card.read()
            own_mib = cgroups.unreclaimable_mib(self._groups)
            self._take_room(own_mib + before.used_mib)
            after = self._move_off_and_freeze(before)
            self._moved_mib = before.used_mib - after.used_mib
            # The copy counts even if the driver keeps it outside the task's cgroup.
            self._take_room_for_frozen_task(max(cgroups.unreclaimable_mib(self._groups), own_mib + self._moved_mib))
        except (PauseFailed, OSError) as error:
            self._room.give_back(self._folder)
            with suppress(OSError):
                Freezer(self._groups).thaw()
            raise _as_failure(error) from None

    def wait_for_next_piece(self, attempt: int) -> bool:
        """Return True once the agent has begun a later attempt, or False if the task is to be ended."""
        give_up_at = self._deadline.now() + MAX_PAUSED_SECONDS
        while not self._shutdown.wait(_PAUSED_POLL_SECONDS):
            if self._deadline.is_aborted() or self._deadline.now() > give_up_at:
                return False
            if self._folder.read_status().attempt > attempt:
                return True
        return False

    def is_card_ready(self) -> bool:
        """Whether a restore may be tried. One that finds too little memory fails, and cannot be tried again."""
        self._step_began_at = self._deadline.now()
        self._is_restoring = True
        try:
            card = self._card.read()
        except (PauseFailed, OSError):
            return False
        return card.is_empty and card.free_mib >= self._moved_mib

    def resume(self) -> None:
        """Thaw the task and put it back on its card, or raise PauseFailed."""
        try:
            Freezer(self._groups).thaw()
            if self._moved_pids:
                self._card.move_back(self._moved_pids)
            # If the driver has not freed its copy yet, the task must not be killed for that.
            limit_mib = max(self._memory_limit_mib, cgroups.unreclaimable_mib(self._groups) + _COPYING_MARGIN_MIB)
            cgroups.change_memory_limit(self._groups, limit_mib if self._moved_pids else self._memory_limit_mib)
        except (PauseFailed, OSError) as error:
            raise _as_failure(error) from None
        finally:
            self._room.give_back(self._folder)

    def _take_room(self, needed_mib: int) -> None:
        needed_mib = max(needed_mib, 1)
        ran_seconds = self._deadline.now() - self._deadline.started_at
        if self._room.take(self._folder, self._deadline.grant, needed_mib, ran_seconds=ran_seconds):
            self.held_mib = needed_mib
            return
        size_mib = self._room.size_mib
        need = f"It would take {describe_mib(needed_mib)}"
        if needed_mib > size_mib:
            raise TooLarge(f"{need}, and the host keeps only {describe_mib(size_mib)} for paused tasks.")
        raise NoRoom(f"{need}, and the host's room for paused tasks is taken, or kept for longer runs.")

    def _take_room_for_frozen_task(self, needed_mib: int) -> None:
        """The task may have grown while it was being paused. It is off its card by now, so it cannot run on."""
        try:
            self._take_room(needed_mib)
        except NoRoom as error:
            raise PauseFailed(str(error)) from None

    def _move_off_and_freeze(self, before: CardUse) -> CardUse:
        """Return what is on the card afterwards."""
        freezer = Freezer(self._groups)
        if before.used_mib:
            cgroups.change_memory_limit(self._groups, self._memory_limit_mib + before.used_mib + _COPYING_MARGIN_MIB)
        self._moved_pids = self._card.move_off(freezer.pids())
        freezer.freeze()
        while not freezer.is_frozen():
            self._raise_if_out_of_time()
            time.sleep(_POLL_SECONDS)
        return self._wait_for_empty_card(was_alone=before.process_count <= len(self._moved_pids))

    def _wait_for_empty_card(self, *, was_alone: bool) -> CardUse:
        """The driver can take seconds to free memory, so the card is read until the time is up.

        Unless the task `was_alone` on the card, what is left may be someone else's.
        """
        card = self._card.read()
        while not card.is_empty:
            try:
                card = self._card.read()
            except PauseFailed:
                would_come_again = was_alone and self._has_had_all_its_time()
                raise PauseFailed("Something was left on the card.", would_come_again=would_come_again) from None
        return card

    def _raise_if_out_of_time(self) -> None:
        self._deadline.refresh()
        if self._has_had_all_its_time():
            raise PauseFailed(
                f"It took more than the {self._step_seconds:.0f} s that are allowed.", would_come_again=True
            )
        if self._must_give_up_early():
            raise PauseFailed("The host was taken back first.")

    def _has_had_all_its_time(self) -> bool:
        return self._deadline.now() - self._step_began_at >= self._step_seconds - _LATENESS_SECONDS

    def _must_give_up_early(self) -> bool:
        deadline = self._deadline
        if self._shutdown.is_set() or deadline.is_aborted():
            return True
        if self._is_restoring:
            return deadline.has_passed()
        return (
            not deadline.has_time_to_pause(since=self._step_began_at)
            or deadline.now() >= deadline.latest_end_of_pause()
        )


def _as_failure(error: PauseFailed | OSError) -> PauseFailed:
    if isinstance(error, PauseFailed):
        return error
    return PauseFailed(f"The host failed: {error.strerror or error}.")
