"""Asking the driver to move a task's GPU state, without ever waiting past the task's deadline."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import msgspec
from msgspec import Struct

_PROGRAM = [sys.executable, "-P", "-m", "gputide.agent.gpus.state_mover"]
_POLL_SECONDS = 0.02
_MAX_CAUSE_CHARACTERS = 300


class PauseFailed(Exception):
    """A step of pausing or restoring has failed. The text is a sentence for the borrower."""

    def __init__(self, cause: str, *, would_come_again: bool = False) -> None:
        super().__init__(cause)
        self.would_come_again = would_come_again


class CardUse(Struct, frozen=True):
    used_mib: int
    free_mib: int
    is_empty: bool
    process_count: int = 0


class Card(Protocol):
    def read(self) -> CardUse: ...

    def move_off(self, pids: Sequence[int]) -> list[int]:
        """Move the GPU state of those processes that have any into their own memory, and return them."""

    def move_back(self, pids: Sequence[int]) -> None: ...


class SimulatedCard:
    """It holds nothing, so its task is paused by the freezer alone."""

    def read(self) -> CardUse:
        return CardUse(used_mib=0, free_mib=0, is_empty=True)

    def move_off(self, pids: Sequence[int]) -> list[int]:
        return []

    def move_back(self, pids: Sequence[int]) -> None:
        pass


class RealCard:
    def __init__(self, uuid: str, raise_if_out_of_time: Callable[[], None]) -> None:
        self._uuid = uuid
        self._raise_if_out_of_time = raise_if_out_of_time

    def read(self) -> CardUse:
        try:
            return msgspec.json.decode(self._run("read", self._uuid), type=CardUse)
        except PauseFailed as error:
            # A card that cannot be read says nothing against the task.
            raise PauseFailed(str(error)) from None

    def move_off(self, pids: Sequence[int]) -> list[int]:
        return msgspec.json.decode(self._run("move-off", *map(str, pids)), type=list[int])

    def move_back(self, pids: Sequence[int]) -> None:
        self._run("move-back", *map(str, pids))

    def _run(self, *arguments: str) -> bytes:
        env = os.environ | {"CUDA_VISIBLE_DEVICES": self._uuid}
        program = subprocess.Popen([*_PROGRAM, *arguments], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            answer, errors = self._wait_for(program)
        finally:
            # Nothing waits for it after this, since a process that is stuck in the driver does not even die.
            program.kill()
        if program.returncode != 0:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line[:_MAX_CAUSE_CHARACTERS] or "The driver's library crashed."
            raise PauseFailed(cause, would_come_again=True)
        return answer

    def _wait_for(self, program: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
        while True:
            self._raise_if_out_of_time()
            with suppress(subprocess.TimeoutExpired):
                return program.communicate(timeout=_POLL_SECONDS)
