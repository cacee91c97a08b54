"""Slurm's side of the speed benchmark."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import slurm, speed_methods
from benchmarks.slurm import Slurm
from benchmarks.speed_methods import PARALLEL_CLIENTS, PRINT_TIME_SCRIPT, WAITING_TASK_COUNT, Measurement
from gputide.core.units import MINUTE
from tests.support.waiting import until

# Slurm looks this often for jobs that are past their limits.
LIMIT_CHECK_SECONDS = 30


def measure(measure_names: list[str]) -> Iterator[Measurement]:
    with slurm.running_cluster() as cluster:
        for name in measure_names:
            yield from MEASURES[name](cluster)
            cluster.cancel_all_jobs()


def measure_single_submissions(cluster: Slurm, *, client_count: int) -> Iterator[Measurement]:
    submit = partial(cluster.submit, "sleep 3600", minutes=60)
    yield speed_methods.measure_submission_rate([submit for _ in range(client_count)])


def measure_starts(cluster: Slurm) -> Iterator[Measurement]:
    def run_job() -> str:
        job_id = cluster.submit(PRINT_TIME_SCRIPT, minutes=1)
        output_file = cluster.folder / f"slurm-{job_id}.out"

        def read_output() -> str:
            return output_file.read_text() if output_file.exists() else ""

        return until(read_output)

    yield Measurement("start, sbatch", speed_methods.measure_start_latency(run_job))


def measure_long_queue(cluster: Slurm) -> Iterator[Measurement]:
    """Count the waiting jobs that get an expected start. The first jobs take the GPUs, so that the others wait."""
    for number in range(WAITING_TASK_COUNT + slurm.GPU_COUNT):
        cluster.submit("sleep 3600", minutes=speed_methods.waiting_task_minutes(number))

    waited_seconds = 0
    for pause_seconds in (10, 50):
        time.sleep(pause_seconds)
        waited_seconds += pause_seconds
        starts = cluster.run("squeue", "--noheader", "--states=pending", "--format=%S").split()
        planned_count = len(starts) - starts.count("N/A")
        result = f"{planned_count} have an expected start {waited_seconds} s after the last was accepted"
        yield Measurement(f"{WAITING_TASK_COUNT} waiting", result)


def measure_stops(cluster: Slurm) -> Iterator[Measurement]:
    """Measure how long a job that ignores SIGTERM outlives its limit of one minute and its grace period."""

    def measure_overstay(number: int) -> float:
        # The jobs start spread evenly between two checks of the limits.
        time.sleep(number * LIMIT_CHECK_SECONDS / slurm.GPU_COUNT)
        pipe = cluster.folder / f"pipe{number}"
        lifetime = speed_methods.run_stubborn_task(pipe, partial(cluster.submit, minutes=1))
        kill_due_at = lifetime.started_at + MINUTE + slurm.KILL_WAIT_SECONDS
        return lifetime.gone_at - kill_due_at

    with ThreadPoolExecutor(slurm.GPU_COUNT) as pool:
        overstays = list(pool.map(measure_overstay, range(slurm.GPU_COUNT)))
    yield Measurement("gone after its stop", f"{min(overstays):.1f} to {max(overstays):.1f} s")


MEASURES: dict[str, Callable[[Slurm], Iterator[Measurement]]] = {
    "starts": measure_starts,
    "single": partial(measure_single_submissions, client_count=1),
    "parallel": partial(measure_single_submissions, client_count=PARALLEL_CLIENTS),
    "bulk": measure_long_queue,
    "stops": measure_stops,
}
