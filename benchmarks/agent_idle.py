"""Measure the memory and CPU time that an idle agent and its NVML reader take, with eight GPUs of the stub driver."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.measuring import BYTES_PER_MB
from gputide.agent.environment import spare_supervisor
from tests.support.deployment import Site
from tests.support.nvml import StubDriver, card

GPU_COUNT = 8
SETTLING_SECONDS = 2


def with_descendants(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def resident_megabytes(processes: list[psutil.Process]) -> list[float]:
    return [process.memory_info().rss / BYTES_PER_MB for process in processes]


def total_cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        times = process.cpu_times()
        total += times.user + times.system + times.children_user + times.children_system
    return total


def start_agent_and_run_a_task(site: Site) -> psutil.Process:
    driver = StubDriver(site.folder)
    cards = [card(f"GPU-{number}", minor=number) for number in range(GPU_COUNT)]
    driver.show(*cards)
    host = site.add_host(gpus=None, env=driver.env)
    task_id = site.borrower.submit(host, "pass")
    site.borrower.final(task_id)
    return psutil.Process(host.agent.popen.pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
        agent = start_agent_and_run_a_task(site)
        time.sleep(SETTLING_SECONDS)
        sizes_after_task = resident_megabytes(with_descendants(agent))
        print(f"just after a task: {sum(sizes_after_task):.1f} MB")

        # The agent is idle only once it has ended the spare supervisor that it keeps for a next task.
        time.sleep(spare_supervisor.KEPT_SECONDS)
        processes = with_descendants(agent)
        cpu_seconds_before = total_cpu_seconds(processes)
        time.sleep(options.seconds)
        used_cpu_seconds = total_cpu_seconds(processes) - cpu_seconds_before
        idle_sizes = resident_megabytes(processes)

    addends = " + ".join(f"{size:.1f}" for size in idle_sizes)
    core_share = used_cpu_seconds / options.seconds
    print(f"resident {addends} = {sum(idle_sizes):.1f} MB   {core_share:.2%} of a core")


if __name__ == "__main__":
    main()
