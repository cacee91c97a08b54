"""What the runners of all tasks and holds on a host share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from gputide.agent.environment.content_cache import ContentCaches
from gputide.agent.environment.datasets import Datasets
from gputide.agent.environment.disk_guard import DiskGuard
from gputide.agent.environment.preparation import Preparer
from gputide.agent.environment.spare_supervisor import SpareSupervisor
from gputide.agent.gpus.allocation import GpuAllocator
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.running.server_api import ServerApi
from gputide.agent.state.owner_policy import OwnerPolicy

_MAX_PREFETCHING_TASKS = 2


@dataclass(frozen=True)
class RunnerContext:
    server: ServerApi
    allocator: GpuAllocator
    preparer: Preparer
    datasets: Datasets
    contents: ContentCaches
    policy: OwnerPolicy
    spare_supervisor: SpareSupervisor
    cuda_test: CudaTest
    disk_guard: DiskGuard
    report_soon: Callable[[], None]
    """Makes the agent send its next heartbeat at once."""
    prefetch_slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_MAX_PREFETCHING_TASKS))
