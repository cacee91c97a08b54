"""Testing that CUDA works for a task on a card, by running `cuda_probe` as one."""

import inspect
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment import device_nodes, probe_scripts
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.probe_scripts import Trial
from gputide.agent.gpus import cuda_probe
from gputide.agent.gpus.allocation import has_strangers, is_in_use
from gputide.agent.gpus.cuda_results import CudaResult, CudaResults, Verdict
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import GpuReport

logger = logging.getLogger(__name__)

_MEMORY_MIB_FOR_EACH_CARD = 1024


@dataclass(frozen=True)
class CudaTest:
    isolation: Isolation
    state_dir: Path
    read_cards: Callable[[], list[GpuReport]]

    @property
    def results(self) -> CudaResults:
        return CudaResults(self.state_dir)

    def untested(self, gpus: Sequence[GpuReport]) -> list[GpuReport]:
        real = [gpu for gpu in gpus if not gpu.simulated]
        return [gpu for gpu in real if self.results.of(gpu) is None and not self.results.is_overruled(gpu)]

    def run_on_each(
        self,
        gpus: Sequence[GpuReport],
        parent: Path,
        seconds: float = probe_scripts.MAX_SECONDS,
        check: Callable[[], None] = lambda: None,
    ) -> list[CudaResult]:
        """Test the cards side by side, each in a sandbox of its own, so that one card's fault is not all of theirs.

        The trials' folders go under `parent`. `check` is called while they run, and may raise to abandon them.
        """
        with ThreadPoolExecutor(len(gpus)) as pool:
            return list(pool.map(lambda gpu: self._run_and_store(gpu, parent, seconds, check), gpus))

    def run_on_all_together(self, gpus: Sequence[GpuReport]) -> CudaResult:
        """This shows whether a task with several cards finds them in the order in which they are listed to it."""
        with self.results.testing(gpus):
            if not all(map(self._is_idle, gpus)):
                return CudaResult(Verdict.UNKNOWN, "It was not tested, since a card is not idle.")
            return self._probe(gpus, self.state_dir, probe_scripts.MAX_SECONDS, lambda: None)

    def _run_and_store(self, gpu: GpuReport, parent: Path, seconds: float, check: Callable[[], None]) -> CudaResult:
        with self.results.testing([gpu]):
            if not self._is_idle(gpu):
                return CudaResult(Verdict.UNKNOWN, "It was not tested, since it is not idle.")
            result = self._probe([gpu], parent, seconds, check)
            if result.verdict == Verdict.FAILED and self._has_been_taken(gpu):
                return CudaResult(Verdict.UNKNOWN, "Someone began to use it during the test.")
            # A test that could not run says nothing against an earlier result.
            if result.verdict != Verdict.UNKNOWN or self.results.of(gpu) is None:
                self.results.store(gpu, result)
        logger.info("The CUDA test of GPU %s: %s. %s", gpu.index, result.verdict, result.detail)
        return result

    def _probe(self, gpus: Sequence[GpuReport], parent: Path, seconds: float, check: Callable[[], None]) -> CudaResult:
        memory_mib = _MEMORY_MIB_FOR_EACH_CARD * len(gpus)
        trial = Trial(inspect.getsource(cuda_probe), gpus, memory_mib, seconds)
        try:
            ran = probe_scripts.run(self.isolation, parent, trial, check)
        except OSError as error:
            return CudaResult(Verdict.UNKNOWN, f"The test could not run ({error}).")
        if ran.status.stopped:
            return CudaResult(Verdict.UNKNOWN, f"The test did not end within {seconds:.0f} s.")
        verdict, _, detail = ran.last_line.partition(": ")
        if verdict == Verdict.PASSED:
            return CudaResult(Verdict.PASSED, detail)
        if verdict != Verdict.FAILED:
            return CudaResult(Verdict.UNKNOWN, f"The test could not run ({ran.last_line}).")
        if absent := device_nodes.missing(gpus):
            detail += f" The agent could not create /dev/{absent[0]}, which NVIDIA's nvidia-modprobe does."
        return CudaResult(Verdict.FAILED, detail)

    def _is_idle(self, gpu: GpuReport) -> bool:
        """A task's card is not idle, even if the task has not touched it yet."""
        for folder in AttemptFolder.all_in(self.state_dir):
            held = folder.grant()
            if held and gpu.uuid in held.grant.gpu_uuids and folder.status().ended_at is None:
                return False
        return any(card.uuid == gpu.uuid and is_in_use(card) is False for card in self.read_cards())

    def _has_been_taken(self, gpu: GpuReport) -> bool:
        return any(card.uuid == gpu.uuid and has_strangers(card) for card in self.read_cards())
