"""Reading NVML in a child process.

NVML's calls have no timeout, and a process that has once loaded the library keeps it through a driver upgrade. A child
can be given up on, and the next one loads the library afresh. That is also done when the library's file is replaced:
the old one goes on working, while every new CUDA program fails until the host reboots.
"""

import os
import select
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from gputide.core.errors import GputideError
from gputide.core.protocol import GpuReport

_FIRST_ANSWER_SECONDS = 30  # Without persistence mode, the driver wakes each GPU first.
_ANSWER_SECONDS = 5
_NO_ANSWER_MESSAGE = "The NVIDIA driver does not answer."


class NoGpus(GputideError):
    """The driver cannot be used, or reports no GPU."""


class Sampler:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._killed_child: subprocess.Popen[bytes] | None = None
        self._waking_until: float | None = None
        """While a new child has not answered yet, the time at which to give up on it."""
        self._library_inodes: dict[Path, int | None] = {}
        self._lock = threading.Lock()

    def read(self, *, patient: bool = False) -> list[GpuReport]:
        """Read the GPUs, or raise NoGpus.

        A new child may be slow to wake them. Unless `patient`, this raises within seconds and lets the child go on.
        """
        with self._lock:
            return self._read(patient=patient)

    def _read(self, *, patient: bool) -> list[GpuReport]:
        was_library_replaced = any(_inode(path) != inode for path, inode in self._library_inodes.items())
        if was_library_replaced:
            self.close()
        try:
            child = self._child or self._start()
            if self._waking_until is not None:
                self._wait_for_first_answer(child, self._waking_until, patient=patient)
            answer = _fetch_reading(child)
            if isinstance(answer, str):
                raise NoGpus(answer)
        except NoGpus:
            if self._waking_until is None or time.monotonic() >= self._waking_until:
                self.close()
            raise
        return answer

    def close(self) -> None:
        self._library_inodes = {}
        if self._child:
            self._killed_child = self._child
            self._child = None
            self._waking_until = None
            self._killed_child.kill()
            with suppress(subprocess.TimeoutExpired, OSError):
                self._killed_child.communicate(timeout=1)

    def _start(self) -> subprocess.Popen[bytes]:
        # A process that is stuck inside the driver cannot be killed, and another would only get stuck too.
        if self._killed_child and self._killed_child.poll() is None:
            raise NoGpus(_NO_ANSWER_MESSAGE)
        command = [sys.executable, "-P", "-m", "gputide.agent.gpus.nvml"]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._waking_until = time.monotonic() + _FIRST_ANSWER_SECONDS
        _request_reading(self._child)
        return self._child

    def _wait_for_first_answer(self, child: subprocess.Popen[bytes], until: float, *, patient: bool) -> None:
        """Wait for a new child's first answer and discard it, since it may be old by now."""
        seconds = max(0, until - time.monotonic()) if patient else _ANSWER_SECONDS
        _read_answer(child, seconds)
        self._waking_until = None
        self._library_inodes = {path: _inode(path) for path in _loaded_libraries(child)}


def _loaded_libraries(child: subprocess.Popen[bytes]) -> list[Path]:
    try:
        regions = psutil.Process(child.pid).memory_maps()
    except (psutil.Error, AttributeError):  # macOS has no such call, and no NVIDIA driver.
        return []
    return [Path(region.path) for region in regions if "libnvidia-ml.so" in region.path]


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _fetch_reading(child: subprocess.Popen[bytes]) -> list[GpuReport] | str:
    """Return the GPUs, or a sentence that says what is wrong."""
    _request_reading(child)
    line = _read_answer(child, _ANSWER_SECONDS)
    try:
        answer: list[GpuReport] | str = msgspec.json.decode(line, type=list[GpuReport] | str)
    except msgspec.DecodeError:
        return "The NVIDIA driver's library crashed, or gave readings that make no sense."
    return answer


def _request_reading(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with suppress(OSError):  # A child that has crashed gives an empty answer.
        os.write(child.stdin.fileno(), b"\n")


def _read_answer(child: subprocess.Popen[bytes], seconds: float) -> bytes:
    assert child.stdout
    readable, _, _ = select.select([child.stdout], [], [], seconds)
    if not readable:
        raise NoGpus(_NO_ANSWER_MESSAGE)
    return child.stdout.readline()
