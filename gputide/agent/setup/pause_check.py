"""The part of the self-test that pauses a task. Its result decides whether the host offers pausing."""

from collections.abc import Sequence
from pathlib import Path

from gputide.agent.environment.isolation import Isolation
from gputide.agent.gpus import pause_offer, pause_test
from gputide.agent.gpus.cuda_results import CudaResult, Verdict
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.core.protocol import GpuReport


def on_simulated_card(isolation: Isolation, state_dir: Path, gpu: GpuReport) -> CudaResult:
    if obstacle := pause_offer.find_obstacle(isolation, [gpu]):
        return CudaResult(Verdict.FAILED, obstacle)
    return _run_and_store(isolation, state_dir, gpu)


def on_first_idle_card(cuda_test: CudaTest, gpus: Sequence[GpuReport]) -> CudaResult:
    if obstacle := pause_offer.find_obstacle(cuda_test.isolation, gpus):
        return CudaResult(Verdict.FAILED, obstacle)
    for gpu in gpus:
        with cuda_test.results.testing([gpu]):
            if cuda_test.is_idle(gpu):
                return _run_and_store(cuda_test.isolation, cuda_test.state_dir, gpu)
    return CudaResult(Verdict.UNKNOWN, "It was not tested, since no card is idle and has passed the CUDA test.")


def _run_and_store(isolation: Isolation, state_dir: Path, gpu: GpuReport) -> CudaResult:
    result = pause_test.run(isolation, state_dir, gpu)
    if result.verdict != Verdict.UNKNOWN:
        pause_offer.store_test_result(state_dir, gpu, result)
    return result
