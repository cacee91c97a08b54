"""Which GPUs are assigned to tasks, and which ones someone else is using."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Protocol

import psutil
from msgspec.structs import replace

from gputide.agent.environment.task_variables import TOKEN_VARIABLE
from gputide.agent.gpus.cuda_results import CudaResults
from gputide.agent.gpus.sampler import NoGpus
from gputide.agent.state.owner_policy import OwnerPolicy
from gputide.core.protocol import Assignment, GpuProcess, GpuReport

_MAX_IDLE_MIB = 1024
# A driver can take seconds to free a dead task's memory. Until then the GPU is neither idle nor someone else's.
_SETTLE_SECONDS = 15


class GpuSource(Protocol):
    def read(self) -> list[GpuReport]: ...


def is_in_use(gpu: GpuReport) -> bool | None:
    """Return whether anything uses the GPU, or None if the driver does not say. A display server does not count."""
    processes = gpu.processes or []
    if any(process.compute for process in processes):
        return True
    # Memory that no process accounts for belongs to one that NVML does not show, in another container for example.
    explained_mib = sum(process.memory_mib or 0 for process in processes)
    unexplained_mib = (gpu.memory_used_mib or 0) - explained_mib
    if unexplained_mib > _MAX_IDLE_MIB and not gpu.shares_host_memory:
        return True
    return None if gpu.processes is None else False


def has_foreign_processes(gpu: GpuReport) -> bool:
    """Return whether a process that belongs to no task computes on the GPU.

    A PID that this host does not have proves nothing, since some drivers give the PIDs of another namespace.
    """
    processes = gpu.processes or []
    return any(process.compute and not process.task_id and psutil.pid_exists(process.pid) for process in processes)


class GpuAllocator:
    def __init__(self, make_source: Callable[[Collection[str]], GpuSource], policy: OwnerPolicy) -> None:
        """`make_source` is given a live view of the UUIDs of the assigned GPUs."""
        self._policy = policy
        self._lock = threading.Lock()
        self._assigned: dict[str, dict[str, Assignment]] = {}
        """The assignments on each GPU, by the GPU's UUID and then by their token."""
        self._settle_deadlines: dict[str, float] = {}
        self._source = make_source(self._assigned.keys())
        self._cuda_results = CudaResults(policy.state_dir)
        self._uuids_under_test: set[str] = set()
        self.last_readings: list[GpuReport] = []
        """The GPUs as they were when the driver last answered."""

    def report(self) -> tuple[list[GpuReport], str]:
        """Return the GPUs as the server should see them, and what is wrong if they cannot be read."""
        with self._lock:
            try:
                return [self._describe_use(gpu) for gpu in self._read()], ""
            except NoGpus as error:
                return [], str(error)

    def read_raw(self) -> list[GpuReport]:
        """Return the driver's own readings. The CUDA test needs them, since `report` hides a GPU's use during it."""
        with self._lock:
            try:
                return self._source.read()
            except NoGpus:
                return []

    def assign_if_idle(self, assignment: Assignment) -> list[GpuReport] | None:
        """Assign an attempt its GPUs and return them, or return None if one is not free.

        The GPUs are read again, since the server's plan cannot know who is really on them.
        """
        with self._lock, suppress(NoGpus):
            wanted = [gpu for gpu in self._read() if gpu.uuid in assignment.gpu_uuids]
            idle = [gpu for gpu in wanted if not gpu.fault and self._has_room(gpu, assignment)]
            if len(idle) == len(assignment.gpu_uuids):
                self._assign(assignment, assignment.gpu_uuids)
                return idle
        return None

    def adopt(self, assignment: Assignment, uuids: Sequence[str]) -> None:
        """Record the GPUs of an attempt that was running already when the agent started."""
        with self._lock:
            self._assign(assignment, uuids)

    def release(self, token: str, *, was_used: bool) -> None:
        """Take back an attempt's GPUs. If it has used them, the driver gets some time to free their memory."""
        with self._lock:
            for uuid, assignments in list(self._assigned.items()):
                if token not in assignments:
                    continue
                del assignments[token]
                if not assignments:
                    del self._assigned[uuid]
                    if was_used:
                        self._settle_deadlines[uuid] = time.monotonic() + _SETTLE_SECONDS

    def used_mib(self, assignment: Assignment) -> int:
        """Return the GPU memory of a task's processes, as far as the driver says whose it is."""
        gpus, _ = self.report()
        return sum(process.memory_mib or 0 for process in _processes_of(assignment, gpus))

    def holder_pids(self, assignment: Assignment) -> list[int] | None:
        """Return the PIDs of a holder's processes on the held GPUs, or None if the driver does not say."""
        gpus, _ = self.report()
        held_gpus = [gpu for gpu in gpus if gpu.uuid in assignment.gpu_uuids]
        pids = {process.pid for process in _processes_of(assignment, held_gpus)}
        is_unknown = not held_gpus or any(gpu.processes is None for gpu in held_gpus)
        if is_unknown and not pids:
            return None
        return sorted(pids)

    def _read(self) -> list[GpuReport]:
        # A CUDA test may begin or end while the driver is being read.
        under_test_before = self._cuda_results.uuids_under_test()
        gpus = self._source.read()
        self._uuids_under_test = under_test_before | self._cuda_results.uuids_under_test()
        gpus = [self._policy.withhold_if_excluded(gpu) for gpu in gpus]
        self.last_readings = [self._cuda_results.withhold_if_failed(gpu) for gpu in gpus]
        return self.last_readings

    def _assign(self, assignment: Assignment, uuids: Sequence[str]) -> None:
        for uuid in uuids:
            self._assigned.setdefault(uuid, {})[assignment.token] = assignment

    def _has_room(self, gpu: GpuReport, assignment: Assignment) -> bool:
        if gpu.uuid in self._uuids_under_test:
            return False
        if gpu.uuid not in self._assigned:
            return bool(assignment.hold) or is_in_use(gpu) is False
        # A task with no share needs the whole GPU.
        sharers = [assignment, *self._assigned[gpu.uuid].values()]
        needed_mib = sum(sharer.gpu_share_mib or inf for sharer in sharers)
        return needed_mib <= (gpu.memory_mib or 0) and not has_foreign_processes(self._describe_use(gpu))

    def _describe_use(self, gpu: GpuReport) -> GpuReport:
        """Add to a reading whether something other than a task uses the GPU, and which task each process is from."""
        if gpu.uuid in self._uuids_under_test:
            return replace(gpu, in_use=False, settling=True, processes=[])
        if assignments := self._assigned.get(gpu.uuid):
            processes = None
            if gpu.processes is not None:
                processes = [_with_task_id(process, assignments) for process in gpu.processes]
            return replace(gpu, in_use=False, processes=processes)

        in_use = is_in_use(gpu)
        has_leftover_memory = in_use and not has_foreign_processes(gpu) and gpu.uuid in self._settle_deadlines
        if not has_leftover_memory:
            self._settle_deadlines.pop(gpu.uuid, None)
            return replace(gpu, in_use=in_use)
        if time.monotonic() < self._settle_deadlines[gpu.uuid]:
            return replace(gpu, in_use=False, settling=True)
        return replace(gpu, in_use=True, fault=gpu.fault or "The memory of the last task on it has not been freed.")


def _processes_of(assignment: Assignment, gpus: Sequence[GpuReport]) -> list[GpuProcess]:
    processes = []
    for gpu in gpus:
        processes += [process for process in gpu.processes or [] if process.task_id == assignment.task_id]
    return processes


def _with_task_id(process: GpuProcess, assignments: Mapping[str, Assignment]) -> GpuProcess:
    """Mark a process with its task, if it is a holder's or descends from one of these attempts."""
    for assignment in assignments.values():
        if assignment.hold and assignment.hold.account == process.user:
            return replace(process, task_id=assignment.task_id)
    with suppress(psutil.Error, ValueError):
        for ancestor in psutil.Process(process.pid).parents():
            with suppress(psutil.Error):
                for assignment in assignments.values():
                    if _is_root_process_of(assignment, ancestor):
                        return replace(process, task_id=assignment.task_id)
    return process


def _is_root_process_of(assignment: Assignment, process: psutil.Process) -> bool:
    """Return whether this is the attempt's supervisor, which works in the attempt's folder, or its container's init."""
    if Path(process.cwd()).name == assignment.token:
        return True
    return bool(assignment.image) and process.environ().get(TOKEN_VARIABLE) == assignment.token
