"""Measure the memory that it takes to send one large file or many small ones to a task, and to get as much back."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.measuring import BYTES_PER_MB, peak_memory_by_pid, reset_peak_memory
from tests.support.deployment import Site

BLOCK_BYTES = 10**7
SMALL_FILE_BYTES = 500
POLL_SECONDS = 0.1
# A file that is only renamed would not travel back.
CHANGES_EVERY_FILE = """
import os
os.rename("in", "out")
for name in os.listdir("out"):
    with open(f"out/{name}", "ab") as file:
        file.write(b"x")
"""


def write_large_file(folder: Path, *, gigabytes: float) -> None:
    block_count = round(gigabytes * 10**9 / BLOCK_BYTES)
    with (folder / "large").open("wb") as file:
        for _ in range(block_count):
            file.write(os.urandom(BLOCK_BYTES))


def write_small_files(folder: Path, *, count: int) -> None:
    for number in range(count):
        (folder / f"{number:05}.txt").write_bytes(os.urandom(SMALL_FILE_BYTES))


def training_pids(pid: int) -> list[int]:
    """The server trains its predictor in a process of its own after a task. That is no part of any transfer."""
    return [child.pid for child in psutil.Process(pid).children() if "train_predictor" in child.cmdline()]


def measure_command(site: Site, arguments: list[str], *, cwd: Path) -> str:
    """Run a gputide command, and describe its time and how much the server, the agent and the command grew.

    The figure for each is the largest growth of any one of its processes. A process that is new, such as the command
    itself, counts in full.
    """
    service_pids = {"server": site.server.popen.pid, "agent": site.hosts[0].agent.popen.pid}
    for pid in service_pids.values():
        reset_peak_memory(pid)
    peaks_before = {part: peak_memory_by_pid(psutil.Process(pid)) for part, pid in service_pids.items()}
    peaks_before["command"] = Counter()

    largest_growth: Counter[str] = Counter()
    began = time.monotonic()
    with psutil.Popen(
        [*site.program, *arguments],
        env=site.cli_environment(),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as command:
        watched_pids = service_pids | {"command": command.pid}
        while command.poll() is None:
            for part, pid in watched_pids.items():
                with suppress(psutil.Error):
                    growth_by_pid = peak_memory_by_pid(psutil.Process(pid)) - peaks_before[part]
                    for training_pid in training_pids(pid):
                        del growth_by_pid[training_pid]
                    growth = max(growth_by_pid.values(), default=0)
                    largest_growth[part] = max(largest_growth[part], growth)
            time.sleep(POLL_SECONDS)
    assert command.returncode == 0, arguments

    seconds = time.monotonic() - began
    sizes = "   ".join(f"{part} {size / BYTES_PER_MB:3.0f} MB" for part, size in largest_growth.items())
    return f"{seconds:5.0f} s   {sizes}"


def measure_transfers(case_name: str, write_files: Callable[[Path], None]) -> None:
    """Print a line for each way to move the files: to a task and back, as a ZIP, and through a data set."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, Site(Path(scratch)) as site:

        def measure_step(step_name: str, arguments: list[str], *, cwd: Path) -> None:
            figures = measure_command(site, arguments, cwd=cwd)
            print(f"{case_name:17} {step_name:9} {figures}", flush=True)

        project = Path(scratch, "project")
        (project / "in").mkdir(parents=True)
        write_files(project / "in")
        site.add_host()

        empty_folder = Path(scratch, "empty")
        empty_folder.mkdir()
        measure_step("no files", ["run", "--time", "1h", "--yes", "true"], cwd=empty_folder)
        measure_step("run", ["run", "--time", "1h", "--yes", "python", "-c", CHANGES_EVERY_FILE], cwd=project)
        for sent in (project / "in").iterdir():
            assert (project / "out" / sent.name).stat().st_size == sent.stat().st_size + 1
        shutil.rmtree(project / "out")

        task_id = site.json("ls")[0]["id"]
        measure_step("ZIP", ["download", "--zip", task_id], cwd=project)
        archive = project / f"{task_id}.zip"
        python = site.program[0]
        subprocess.run([python, "-m", "zipfile", "--test", archive], check=True, capture_output=True)
        archive.unlink()
        site.says("rm", "--yes", task_id)

        measure_step("data put", ["data", "put", "it", "in"], cwd=project)
        read_dataset = ["run", "--time", "1h", "--yes", "--data", "it", "du", "-s", "/data/it"]
        measure_step("its task", read_dataset, cwd=empty_folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="0 skips the large file.")
    parser.add_argument("--files", type=int, default=99_000, help="0 skips the small files.")
    options = parser.parse_args()
    if options.gigabytes:
        measure_transfers("one large file", partial(write_large_file, gigabytes=options.gigabytes))
    if options.files:
        measure_transfers("many small files", partial(write_small_files, count=options.files))


if __name__ == "__main__":
    main()
