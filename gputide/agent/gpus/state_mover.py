"""The program that moves a task's GPU state into host memory and back, through the driver's checkpoint functions.

A supervisor runs it once for each step, since any call to the driver may hang or crash. It prints its answer, or exits
with the cause of its failure.
"""

import ctypes
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import pynvml

from gputide.agent.gpus.allocation import is_in_use
from gputide.agent.gpus.cuda_probe import Cuda, Failure
from gputide.agent.gpus.nvml import Nvml
from gputide.agent.supervisor.gpu_checkpoint import CardUse
from gputide.core.pausing import LOCK_SECONDS


class _LockArguments(ctypes.Structure):
    _fields_ = (("timeout_milliseconds", ctypes.c_uint), ("reserved", ctypes.c_uint * 15))


def _no_arguments() -> ctypes.Array[ctypes.c_uint64]:
    """The other functions take 64 bytes, which may all be zero."""
    return (ctypes.c_uint64 * 8)()


def read_card(uuid: str) -> CardUse:
    for gpu in Nvml().read():
        if gpu.uuid == uuid and gpu.memory_mib and gpu.memory_used_mib is not None and not gpu.fault:
            return CardUse(
                used_mib=gpu.memory_used_mib,
                free_mib=gpu.memory_mib - gpu.memory_used_mib,
                is_empty=is_in_use(gpu) is False,
                process_count=sum(process.compute for process in gpu.processes or []),
            )
    raise Failure("The driver does not say what is on the card.")


def move_off_card(pids: Sequence[int]) -> list[int]:
    """Move the state of those of the processes that use CUDA, and return them.

    All are locked before any is moved, since one may be waiting for another's work.
    """
    cuda = _open_driver()
    cuda_pids = [pid for pid in pids if _uses_cuda(cuda, pid)]
    lock_arguments = _LockArguments(timeout_milliseconds=1000 * LOCK_SECONDS)
    try:
        for pid in cuda_pids:
            cuda.call("cuCheckpointProcessLock", pid, ctypes.byref(lock_arguments))
        for pid in cuda_pids:
            cuda.call("cuCheckpointProcessCheckpoint", pid, _no_arguments())
    except Failure:
        # The task is about to be stopped, and one that is still locked could not save its work in its grace.
        for pid in cuda_pids:
            with suppress(Failure):
                cuda.call("cuCheckpointProcessUnlock", pid, _no_arguments())
        raise
    return cuda_pids


def move_onto_card(pids: Sequence[int]) -> None:
    cuda = _open_driver()
    for pid in pids:
        cuda.call("cuCheckpointProcessRestore", pid, _no_arguments())
    for pid in pids:
        cuda.call("cuCheckpointProcessUnlock", pid, _no_arguments())


def _open_driver() -> Cuda:
    cuda = Cuda()
    cuda.call("cuInit", 0)
    return cuda


def _uses_cuda(cuda: Cuda, pid: int) -> bool:
    """The driver has a thread for this work in each such process. A forked data loader has none, and is left alone."""
    thread_id = ctypes.c_int()
    try:
        cuda.call("cuCheckpointProcessGetRestoreThreadId", pid, ctypes.byref(thread_id))
    except Failure:
        return False
    return True


def _run_step(step: str, arguments: Sequence[str]) -> object:
    if step == "read":
        return read_card(arguments[0])
    pids = [int(argument) for argument in arguments]
    if step == "move-off":
        return move_off_card(pids)
    move_onto_card(pids)
    return None


def main() -> None:
    step, *arguments = sys.argv[1:]
    try:
        answer = _run_step(step, arguments)
    except Failure as failure:
        sys.exit(str(failure))
    except (OSError, AttributeError, pynvml.NVMLError) as error:  # The library is missing, or lacks a function.
        sys.exit(f"The driver cannot be used: {error}.")
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
