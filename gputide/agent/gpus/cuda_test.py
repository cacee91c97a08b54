"""Testing that CUDA works on a GPU, by running `cuda_probe` there as a task."""

import inspect
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment import device_nodes, probe_scripts
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.probe_scripts import Probe
from gputide.agent.gpus import cuda_probe
from gputide.agent.gpus.allocation import has_foreign_processes, is_in_use
from gputide.agent.gpus.cuda_results import CudaResult, CudaResults, Verdict
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import GpuReport

logger = logging.getLogger(__name__)

_MEMORY_MIB_PER_GPU = 1024


@dataclass(frozen=True)
class CudaTest:
    isolation: Isolation
    state_dir: Path
    read_gpus: Callable[[], list[GpuReport]]

    @property
    def results(self) -> CudaResults:
        return CudaResults(self.state_dir)

    def select_untested(self, gpus: Sequence[GpuReport]) -> list[GpuReport]:
        """Return the GPUs that still need the test."""
        real_gpus = [gpu for gpu in gpus if not gpu.simulated]
        return [gpu for gpu in real_gpus if self.results.read(gpu) is None and not self.results.is_overruled(gpu)]

    def run_on_each(
        self,
        gpus: Sequence[GpuReport],
        parent_folder: Path,
        seconds: float = probe_scripts.MAX_SECONDS,
        abort_check: Callable[[], None] = lambda: None,
    ) -> list[CudaResult]:
        """Test the GPUs side by side, each in its own sandbox, so that a fault in one is not blamed on the others.

        The probes' folders go under `parent_folder`. `abort_check` is called meanwhile, and may raise to abandon them.
        """
        with ThreadPoolExecutor(len(gpus)) as pool:
            return list(pool.map(lambda gpu: self._run_and_store(gpu, parent_folder, seconds, abort_check), gpus))

    def run_on_all_together(self, gpus: Sequence[GpuReport]) -> CudaResult:
        """Test whether a task with several GPUs finds them in the order in which they are listed to it."""
        with self.results.testing(gpus):
            if not all(map(self.is_idle, gpus)):
                return CudaResult(Verdict.UNKNOWN, "It was not tested, since a card is not idle.")
            return self._run_probe(gpus, self.state_dir, probe_scripts.MAX_SECONDS, lambda: None)

    def _run_and_store(
        self, gpu: GpuReport, parent_folder: Path, seconds: float, abort_check: Callable[[], None]
    ) -> CudaResult:
        with self.results.testing([gpu]):
            if not self.is_idle(gpu):
                return CudaResult(Verdict.UNKNOWN, "It was not tested, since it is not idle.")
            result = self._run_probe([gpu], parent_folder, seconds, abort_check)
            if result.verdict == Verdict.FAILED and self._is_used_by_someone_else(gpu):
                return CudaResult(Verdict.UNKNOWN, "Someone began to use it during the test.")
            # A test that could not run says nothing against an earlier result.
            if result.verdict != Verdict.UNKNOWN or self.results.read(gpu) is None:
                self.results.store(gpu, result)
        logger.info("The CUDA test of GPU %s: %s. %s", gpu.index, result.verdict, result.detail)
        return result

    def _run_probe(
        self, gpus: Sequence[GpuReport], parent_folder: Path, seconds: float, abort_check: Callable[[], None]
    ) -> CudaResult:
        memory_mib = _MEMORY_MIB_PER_GPU * len(gpus)
        probe = Probe(inspect.getsource(cuda_probe), gpus, memory_mib, seconds)
        try:
            job_result = probe_scripts.run(self.isolation, parent_folder, probe, abort_check)
        except OSError as error:
            return CudaResult(Verdict.UNKNOWN, f"The test could not run ({error}).")
        if job_result.status.stopped:
            return CudaResult(Verdict.UNKNOWN, f"The test did not end within {seconds:.0f} s.")
        verdict, _, detail = job_result.last_line.partition(": ")
        if verdict == Verdict.PASSED:
            return CudaResult(Verdict.PASSED, detail)
        if verdict != Verdict.FAILED:
            return CudaResult(Verdict.UNKNOWN, f"The test could not run ({job_result.last_line}).")
        if missing_nodes := device_nodes.missing_names(gpus):
            detail += f" The agent could not create /dev/{missing_nodes[0]}, which NVIDIA's nvidia-modprobe does."
        return CudaResult(Verdict.FAILED, detail)

    def is_idle(self, gpu: GpuReport) -> bool:
        """Return whether the GPU is idle. One that is granted to a task is not, even before the task touches it."""
        for folder in AttemptFolder.all_in(self.state_dir):
            stored = folder.read_grant()
            if stored and gpu.uuid in stored.grant.gpu_uuids and not folder.has_ended():
                return False
        return any(reading.uuid == gpu.uuid and is_in_use(reading) is False for reading in self.read_gpus())

    def _is_used_by_someone_else(self, gpu: GpuReport) -> bool:
        return any(reading.uuid == gpu.uuid and has_foreign_processes(reading) for reading in self.read_gpus())
