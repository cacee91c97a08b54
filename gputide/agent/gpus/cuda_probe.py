"""The script that tests CUDA inside a task's sandbox. It runs on tasks' Python, so it imports nothing of gputide.

On each GPU it creates a context, fills memory and reads it back. It calls the driver's own library, which needs no CUDA
toolkit. Its last line begins with "passed: " or "failed: ". Any other end means that it could not run.

For the test of pausing, an argument makes it wait between filling and reading, until a file says to go on.
"""

import ctypes
import os
import sys
import time
import uuid
from pathlib import Path

WAIT_WITH_CUDA = "wait"
WAIT_WITHOUT_CUDA = "only-wait"
PULSE_FILE_NAME = "pulse"
GO_FILE_NAME = "go"
_PULSE_SECONDS = 0.01

_PATTERN = b"\xa5\x5a\xc3\x3c"
_WORDS = 2**22  # 16 MiB
_ADVICE_BY_ERROR_CODE = {
    46: "Its compute mode may be 'prohibited', which nvidia-smi -c DEFAULT changes.",
    802: "A server with NVSwitch needs the nvidia-fabricmanager service.",
    803: "The driver's library and its kernel module differ, so reboot the host.",
}


class Failure(Exception):
    pass


class Cuda:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        code = getattr(self._library, function)(*arguments)
        if code != 0:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(code, ctypes.byref(name))
            error = name.value.decode() if name.value else "an error"
            raise Failure(f"{function} gave {error} ({code}). {_ADVICE_BY_ERROR_CODE.get(code, '')}")

    def get_int(self, function: str, *arguments: object) -> int:
        """Call a function that writes an integer to its first argument, and return that integer."""
        answer = ctypes.c_int()
        self.call(function, ctypes.byref(answer), *arguments)
        return answer.value


def read_uuid(cuda: Cuda, device: int) -> str:
    raw = ctypes.create_string_buffer(16)
    cuda.call("cuDeviceGetUuid", raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def wait_for_go() -> None:
    """Keep adding to a file meanwhile, which shows whether this process runs."""
    while not Path(GO_FILE_NAME).exists():
        with Path(PULSE_FILE_NAME).open("a") as file:
            file.write(".")
        time.sleep(_PULSE_SECONDS)


def fill_and_read_back(cuda: Cuda, device: int) -> None:
    context = ctypes.c_void_p()
    cuda.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    cuda.call("cuCtxSetCurrent", context)

    expected = _PATTERN * _WORDS
    size = ctypes.c_size_t(len(expected))
    address = ctypes.c_uint64()
    word = ctypes.c_uint(int.from_bytes(_PATTERN, sys.byteorder))
    cuda.call("cuMemAlloc_v2", ctypes.byref(address), size)
    cuda.call("cuMemsetD32_v2", address, word, ctypes.c_size_t(_WORDS))

    if WAIT_WITH_CUDA in sys.argv:
        wait_for_go()
    read_back = ctypes.create_string_buffer(len(expected))
    cuda.call("cuMemcpyDtoH_v2", read_back, address, size)
    if read_back.raw != expected:
        raise Failure("What was read from the card's memory is not what was written there.")


def probe(cuda: Cuda) -> str:
    cuda.call("cuInit", 0)
    device_count = cuda.get_int("cuDeviceGetCount")
    devices = [cuda.get_int("cuDeviceGet", position) for position in range(device_count)]
    visible_uuids = ",".join(read_uuid(cuda, device) for device in devices)
    assigned_uuids = os.environ["GPUTIDE_GPU_UUIDS"]
    if visible_uuids != assigned_uuids:
        raise Failure(f"The task was given {assigned_uuids}, but CUDA shows it {visible_uuids or 'no card'}.")
    for device in devices:
        fill_and_read_back(cuda, device)
    version = cuda.get_int("cuDriverGetVersion")
    major = version // 1000
    minor = version % 1000 // 10
    return f"A task made a context, filled memory and read it back (CUDA {major}.{minor})."


def main() -> None:
    if WAIT_WITHOUT_CUDA in sys.argv:
        wait_for_go()
        print("passed: It went on.")
        return
    try:
        print(f"passed: {probe(Cuda())}")
    except Failure as failure:
        print(f"failed: {failure}")


if __name__ == "__main__":
    main()
