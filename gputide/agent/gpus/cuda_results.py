"""What the CUDA test has found on each GPU.

The results are kept in the state folder, since the owner's own commands run the test too, beside a running agent.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gputide.agent.state import file_locks, state_files
from gputide.core.protocol import GpuReport

FOLDER_NAME = "gputide-cuda"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"


class CudaResult(Struct, frozen=True):
    verdict: Verdict
    detail: str


class _StoredResult(Struct, frozen=True):
    """A result is valid until the host reboots or gets another driver, since either can mend or break CUDA."""

    result: CudaResult
    boot_id: str
    driver: str


class CudaResults:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / FOLDER_NAME

    def read(self, gpu: GpuReport) -> CudaResult | None:
        stored = state_files.read(self._result_file(gpu), _StoredResult)
        if stored and stored.boot_id == _boot_id() and stored.driver == gpu.driver:
            return stored.result
        return None

    def store(self, gpu: GpuReport, result: CudaResult) -> None:
        state_files.write(self._result_file(gpu), _StoredResult(result, _boot_id(), gpu.driver))

    def is_overruled(self, gpu: GpuReport) -> bool:
        return self._overruled_file(gpu).exists()

    def overrule(self, gpu: GpuReport) -> None:
        self._overruled_file(gpu).touch()

    def undo_overruling(self, gpu: GpuReport) -> None:
        self._overruled_file(gpu).unlink(missing_ok=True)

    def withhold_if_failed(self, gpu: GpuReport) -> GpuReport:
        """Return the report, with a fault if the GPU has failed the test and the owner has not overruled that."""
        result = self.read(gpu)
        if gpu.fault or result is None or result.verdict != Verdict.FAILED or self.is_overruled(gpu):
            return gpu
        advice = f"Run the self-test once that is mended, or lend it anyway with `gputide agent overrule {gpu.index}`."
        return replace(gpu, fault=f"CUDA does not work on it. {result.detail} {advice}")

    @contextmanager
    def testing(self, gpus: Sequence[GpuReport]) -> Iterator[None]:
        """Mark GPUs as under test. That keeps tasks off them, and the test is not taken for the owner's own work."""
        with ExitStack() as stack:
            for uuid in sorted(gpu.uuid for gpu in gpus):
                # Open it read-only, since root may have created the file for an agent that is not root.
                lock = os.open(self._folder / f"{uuid}.lock", os.O_CREAT | os.O_RDONLY, 0o644)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def uuids_under_test(self) -> set[str]:
        """Return the UUIDs of the GPUs that any process is testing now."""
        return {path.stem for path in self._folder.glob("*.lock") if file_locks.is_locked(path)}

    def _result_file(self, gpu: GpuReport) -> Path:
        return self._folder / f"{gpu.uuid}.json"

    def _overruled_file(self, gpu: GpuReport) -> Path:
        return self._folder / f"{gpu.uuid}.overruled"


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
