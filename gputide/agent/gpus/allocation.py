"""Which cards tasks hold, and which someone else is using."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Protocol

import psutil
from msgspec.structs import replace

from gputide.agent.environment.isolation import TOKEN_VARIABLE
from gputide.agent.gpus.cuda_results import CudaResults
from gputide.agent.gpus.sampler import NoGpus
from gputide.agent.state.owner_policy import Policy
from gputide.core.protocol import Assignment, GpuProcess, GpuReport

_IDLE_MIB = 1024
# A driver can take seconds to free a dead task's memory. Until then the card is neither idle nor someone else's.
_SETTLE_SECONDS = 15


class Source(Protocol):
    def read(self) -> list[GpuReport]: ...


def is_in_use(gpu: GpuReport) -> bool | None:
    """None where the card does not say. A desktop's display server does not count as use."""
    processes = gpu.processes or []
    # Memory that no process accounts for is that of one which NVML does not show, in another container for example.
    unexplained_mib = (gpu.memory_used_mib or 0) - sum(process.memory_mib or 0 for process in processes)
    if any(process.compute for process in processes):
        return True
    if unexplained_mib > _IDLE_MIB and not gpu.shares_host_memory:
        return True
    return None if gpu.processes is None else False


class Cards:
    def __init__(self, make_source: Callable[[Collection[str]], Source], policy: Policy) -> None:
        self._policy = policy
        self._lock = threading.Lock()
        self._holders: dict[str, dict[str, Assignment]] = {}  # by card and then by token
        self._settled_at: dict[str, float] = {}
        self._source = make_source(self._holders.keys())
        self._cuda_results = CudaResults(policy.state_dir)
        self._under_test: set[str] = set()
        self.last_seen: list[GpuReport] = []
        """The cards as they were when the driver last answered."""

    def report(self) -> tuple[list[GpuReport], str]:
        """Return the cards, and what is wrong if they cannot be read."""
        with self._lock:
            try:
                return [self._judged(gpu) for gpu in self._read()], ""
            except NoGpus as error:
                return [], str(error)

    def as_the_driver_has_them(self) -> list[GpuReport]:
        """For the CUDA test, which `report` hides."""
        with self._lock:
            try:
                return self._source.read()
            except NoGpus:
                return []

    def take_if_idle(self, assignment: Assignment) -> list[GpuReport] | None:
        """Look at the cards afresh, since the calendar cannot know who is really on them."""
        with self._lock, suppress(NoGpus):
            wanted = [gpu for gpu in self._read() if gpu.uuid in assignment.gpu_uuids]
            idle = [gpu for gpu in wanted if not gpu.fault and self._has_room(gpu, assignment)]
            if len(idle) == len(assignment.gpu_uuids):
                self._hold(assignment, assignment.gpu_uuids)
                return idle
        return None

    def adopt(self, assignment: Assignment, uuids: Sequence[str]) -> None:
        with self._lock:
            self._hold(assignment, uuids)

    def release(self, token: str, *, used: bool) -> None:
        with self._lock:
            for uuid, holders in list(self._holders.items()):
                if holders.pop(token, None) and not holders:
                    del self._holders[uuid]
                    if used:
                        self._settled_at[uuid] = time.monotonic() + _SETTLE_SECONDS

    def used_mib(self, assignment: Assignment) -> int:
        """The GPU memory of a task's processes, as far as the driver says whose it is."""
        processes = (process for gpu in self.report()[0] for process in gpu.processes or ())
        return sum(process.memory_mib or 0 for process in processes if process.task_id == assignment.task_id)

    def pids(self, assignment: Assignment) -> list[int] | None:
        """Of a holder's processes on the held cards. None if the driver does not say."""
        lists = [gpu.processes for gpu in self.report()[0] if gpu.uuid in assignment.gpu_uuids]
        own = {p.pid for processes in lists for p in processes or () if p.task_id == assignment.task_id}
        return sorted(own) if own or (lists and None not in lists) else None

    def _read(self) -> list[GpuReport]:
        # A CUDA test may begin or end while the driver is being read.
        under_test_before = self._cuda_results.under_test()
        gpus = self._source.read()
        self._under_test = under_test_before | self._cuda_results.under_test()
        self.last_seen = [self._cuda_results.screen(self._policy.screen(gpu)) for gpu in gpus]
        return self.last_seen

    def _hold(self, assignment: Assignment, uuids: Sequence[str]) -> None:
        for uuid in uuids:
            self._holders.setdefault(uuid, {})[assignment.token] = assignment

    def _has_room(self, gpu: GpuReport, assignment: Assignment) -> bool:
        if gpu.uuid in self._under_test:
            return False
        if gpu.uuid not in self._holders:
            return bool(assignment.hold) or is_in_use(gpu) is False
        shares = [holder.gpu_share_mib or inf for holder in [assignment, *self._holders[gpu.uuid].values()]]
        return sum(shares) <= (gpu.memory_mib or 0) and not has_strangers(self._judged(gpu))

    def _judged(self, gpu: GpuReport) -> GpuReport:
        if gpu.uuid in self._under_test:
            return replace(gpu, in_use=False, settling=True, processes=[])
        if holders := self._holders.get(gpu.uuid):
            processes = gpu.processes and [_attributed(process, holders) for process in gpu.processes]
            return replace(gpu, in_use=False, processes=processes)
        in_use = is_in_use(gpu)
        if not in_use or has_strangers(gpu) or gpu.uuid not in self._settled_at:
            self._settled_at.pop(gpu.uuid, None)
            return replace(gpu, in_use=in_use)
        if time.monotonic() < self._settled_at[gpu.uuid]:
            return replace(gpu, in_use=False, settling=True)
        return replace(gpu, in_use=True, fault=gpu.fault or "The memory of the last task on it has not been freed.")


def has_strangers(gpu: GpuReport) -> bool:
    """A PID that this host does not have proves nothing: some drivers give those of another namespace."""
    return any(p.compute and not p.task_id and psutil.pid_exists(p.pid) for p in gpu.processes or ())


def _attributed(process: GpuProcess, holders: dict[str, Assignment]) -> GpuProcess:
    """A task descends from its supervisor, which works in its folder, or from its container's init."""
    for holder in holders.values():
        if holder.hold and holder.hold.account == process.user:
            return replace(process, task_id=holder.task_id)
    with suppress(psutil.Error, ValueError):
        for ancestor in psutil.Process(process.pid).parents():
            with suppress(psutil.Error):
                for token, holder in holders.items():
                    is_supervisor = Path(ancestor.cwd()).name == token
                    if is_supervisor or (holder.image and ancestor.environ().get(TOKEN_VARIABLE) == token):
                        return replace(process, task_id=holder.task_id)
    return process
