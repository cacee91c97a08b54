"""Whether this host offers to pause tasks, and if not, why."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from gputide.agent.environment.isolation import Isolation
from gputide.agent.gpus.cuda_results import FOLDER_NAME, CudaResult, Verdict
from gputide.agent.state import state_files
from gputide.core import pausing
from gputide.core.protocol import GpuReport, PauseOffer

# Older drivers cannot pause a process that sees only some of the host's cards.
_LEAST_DRIVER = 580
_LEAST_DRIVER_ON_ARM = 595
_SIMULATED_PAUSE_SECONDS = 2


class _StoredResult(Struct, frozen=True):
    """A result holds for as long as the host has this driver."""

    result: CudaResult
    driver: str
    simulated: bool


def find_obstacle(isolation: Isolation, gpus: Sequence[GpuReport]) -> str:
    """Say what the host lacks for pausing, apart from a passed test. Return an empty string if it lacks nothing."""
    if os.geteuid() != 0:
        return "The agent is not root."
    if not isolation.is_confined:
        return "Tasks run with no sandbox."
    if not isolation.cgroups.can_freeze or "memory" not in isolation.cgroups.enforced:
        return "The host lacks the freezer of cgroups v2, or cannot limit a task's memory."
    least_driver = _LEAST_DRIVER_ON_ARM if platform.machine() == "aarch64" else _LEAST_DRIVER
    for gpu in gpus:
        major_version = gpu.driver.partition(".")[0]
        if major_version.isdecimal() and int(major_version) < least_driver:
            return f"It needs driver {least_driver} or later, and this is {gpu.driver}."
        if gpu.shares_host_memory:
            return "The cards share the host's memory, so a paused task would not leave them."
    return ""


def store_test_result(state_dir: Path, gpu: GpuReport, result: CudaResult) -> None:
    state_files.write(_result_file(state_dir), _StoredResult(result, gpu.driver, gpu.simulated))


def describe(state_dir: Path, isolation: Isolation, gpus: Sequence[GpuReport], room_mib: int) -> PauseOffer:
    """Return the offer of a host whose owner has set memory aside. `gpus` has at least one card."""
    if obstacle := find_obstacle(isolation, gpus):
        return PauseOffer(room_mib, obstacle=obstacle)
    stored = state_files.read(_result_file(state_dir), _StoredResult)
    if stored is None or not any((gpu.driver, gpu.simulated) == (stored.driver, stored.simulated) for gpu in gpus):
        return PauseOffer(room_mib, obstacle="It has not been tested with this driver. Run the host's self-test.")
    if stored.result.verdict != Verdict.PASSED:
        return PauseOffer(room_mib, obstacle=stored.result.detail)
    if stored.simulated:
        return PauseOffer(room_mib, seconds=_SIMULATED_PAUSE_SECONDS)
    return PauseOffer(room_mib, seconds=pausing.timeout_seconds(max(gpu.memory_mib or 0 for gpu in gpus)))


def _result_file(state_dir: Path) -> Path:
    return state_dir / FOLDER_NAME / "pausing.json"
