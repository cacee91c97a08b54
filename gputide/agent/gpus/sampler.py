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

_FIRST_ANSWER_SECONDS = 30  # without persistence mode, the driver wakes each card first
_ANSWER_SECONDS = 5
_SILENT = "The NVIDIA driver does not answer."


class NoGpus(GputideError):
    pass


class Sampler:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._given_up: subprocess.Popen[bytes] | None = None
        self._waking_until: float | None = None
        self._library_inodes: dict[Path, int | None] = {}
        self._lock = threading.Lock()

    def read(self, *, patient: bool = False) -> list[GpuReport]:
        """Unless `patient`, this returns within seconds, and a new child goes on waking the cards meanwhile."""
        with self._lock:
            return self._read(patient=patient)

    def _read(self, *, patient: bool) -> list[GpuReport]:
        if any(_inode(path) != inode for path, inode in self._library_inodes.items()):
            self.close()
        try:
            child = self._child or self._start()
            if self._waking_until is not None:
                self._await_first_answer(child, self._waking_until, patient=patient)
            answer = _ask(child)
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
            self._given_up, self._child, self._waking_until = self._child, None, None
            self._given_up.kill()
            with suppress(subprocess.TimeoutExpired, OSError):
                self._given_up.communicate(timeout=1)

    def _start(self) -> subprocess.Popen[bytes]:
        # A process that is stuck inside the driver cannot be killed, and another would only join it.
        if self._given_up and self._given_up.poll() is None:
            raise NoGpus(_SILENT)
        command = [sys.executable, "-P", "-m", "gputide.agent.gpus.nvml"]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._waking_until = time.monotonic() + _FIRST_ANSWER_SECONDS
        _put_question(self._child)
        return self._child

    def _await_first_answer(self, child: subprocess.Popen[bytes], until: float, *, patient: bool) -> None:
        _answer(child, max(0, until - time.monotonic()) if patient else _ANSWER_SECONDS)  # which may be old by now
        self._waking_until = None
        self._library_inodes = {path: _inode(path) for path in _loaded_libraries(child)}


def _loaded_libraries(child: subprocess.Popen[bytes]) -> list[Path]:
    try:
        mapped = psutil.Process(child.pid).memory_maps()
    except (psutil.Error, AttributeError):  # macOS has no such call, and no NVIDIA driver
        return []
    return [Path(region.path) for region in mapped if "libnvidia-ml.so" in region.path]


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _ask(child: subprocess.Popen[bytes]) -> list[GpuReport] | str:
    _put_question(child)
    try:
        answer: list[GpuReport] | str = msgspec.json.decode(_answer(child, _ANSWER_SECONDS), type=list[GpuReport] | str)
    except msgspec.DecodeError:
        return "The NVIDIA driver's library crashed, or gave readings that make no sense."
    return answer


def _put_question(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with suppress(OSError):  # a child that has crashed gives an empty answer
        os.write(child.stdin.fileno(), b"\n")


def _answer(child: subprocess.Popen[bytes], seconds: float) -> bytes:
    assert child.stdout
    if not select.select([child.stdout], [], [], seconds)[0]:
        raise NoGpus(_SILENT)
    return child.stdout.readline()
