"""Reading NVML in a child process.

NVML's calls have no timeout, and a process that has once loaded the library keeps it through a driver upgrade. A child
can be given up on, and the next one loads the library afresh.
"""

import select
import subprocess
import sys
from contextlib import suppress

import msgspec

from gputide.core.errors import GputideError
from gputide.core.protocol import GpuReport

_FIRST_ANSWER_SECONDS = 30  # without persistence mode, the driver wakes each card first
_ANSWER_SECONDS = 5


class NoGpus(GputideError):
    pass


class Sampler:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._given_up: subprocess.Popen[bytes] | None = None

    def read(self) -> list[GpuReport]:
        # A process that is stuck inside the driver cannot be killed, and another would only join it.
        if self._given_up and self._given_up.poll() is None:
            raise NoGpus("The NVIDIA driver does not answer.")
        seconds = _ANSWER_SECONDS if self._child or self._given_up else _FIRST_ANSWER_SECONDS
        command = [sys.executable, "-P", "-m", "gputide.agent.nvml"]
        self._child = self._child or subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        answer = _ask(self._child, seconds)
        if isinstance(answer, str):
            self.close()
            raise NoGpus(answer)
        return answer

    def close(self) -> None:
        if self._child:
            self._given_up, self._child = self._child, None
            self._given_up.kill()
            with suppress(subprocess.TimeoutExpired, OSError):
                self._given_up.communicate(timeout=1)


def _ask(child: subprocess.Popen[bytes], seconds: float) -> list[GpuReport] | str:
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(b"\n")
        child.stdin.flush()
        if not select.select([child.stdout], [], [], seconds)[0]:
            return "The NVIDIA driver does not answer."
        answer: list[GpuReport] | str = msgspec.json.decode(child.stdout.readline(), type=list[GpuReport] | str)
    except (OSError, msgspec.DecodeError):
        return "The NVIDIA driver's library crashed, or gave readings that make no sense."
    return answer
