"""The memory that it takes to send one large file and many small ones to a task, and to get as much back."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.deployment import Site

BLOCK_BYTES = 10**7


def resident(process: psutil.Process) -> Counter[int]:
    """Its own and its descendants', by pid, in bytes. The kernel's high-water mark misses no peak."""
    sizes: Counter[int] = Counter()
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(OSError, IndexError):
                sizes[member.pid] = (
                    int(Path(f"/proc/{member.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
                )
    return sizes


def measure(site: Site, folder: Path, *arguments: str) -> str:
    """Each process counts from what it had before. One that is new, such as the command itself, counts in full."""
    services = {"server": site.server.popen.pid, "agent": site.hosts[0].agent.popen.pid}
    for pid in services.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # the mark starts afresh
    before = {name: resident(psutil.Process(pid)) for name, pid in services.items()}
    began, peaks = time.monotonic(), Counter[str]()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    with psutil.Popen([*site.program, *arguments], env=site.cli_environment(), cwd=folder, **quiet) as command:
        while command.poll() is None:
            for name, pid in (services | {"command": command.pid}).items():
                with suppress(psutil.Error):
                    grown = resident(psutil.Process(pid)) - before.get(name, Counter())
                    peaks[name] = max([peaks[name], *grown.values()])
            time.sleep(0.1)
    assert command.returncode == 0, arguments
    return f"{time.monotonic() - began:5.0f} s   " + "   ".join(
        f"{name} {size / 1e6:3.0f} MB" for name, size in peaks.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--files", type=int, default=20_000)
    options = parser.parse_args()
    for name in ("one large file", "many small files"):
        with tempfile.TemporaryDirectory() as scratch, Site(Path(scratch)) as site:
            (source := Path(scratch, "project/in")).mkdir(parents=True)
            if name == "one large file":
                with (source / "large").open("wb") as file:
                    file.writelines(
                        os.urandom(BLOCK_BYTES) for _ in range(round(options.gigabytes * 10**9 / BLOCK_BYTES))
                    )
            else:
                for number in range(options.files):
                    (source / f"{number:05}.txt").write_bytes(os.urandom(2000))
            site.add_host()
            project = source.parent
            print(
                f"{name:17} run       {measure(site, project, 'run', '--time', '1h', '--yes', 'mv', 'in', 'out')}",
                flush=True,
            )
            subprocess.run(["diff", "-r", "in", "out"], cwd=project, check=True)
            shutil.rmtree(project / "out")
            task_id = site.json("ls")[0]["id"]
            print(f"{name:17} ZIP       {measure(site, project, 'download', '--zip', task_id)}", flush=True)
            subprocess.run(
                [site.program[0], "-m", "zipfile", "-t", f"{task_id}.zip"], cwd=project, check=True, capture_output=True
            )
            (project / f"{task_id}.zip").unlink()
            site.says("rm", "--yes", task_id)
            print(f"{name:17} data put  {measure(site, project, 'data', 'put', 'it', 'in')}", flush=True)
            use = ["run", "--time", "1h", "--yes", "--data", "it", "du", "-s", "/data/it"]
            (empty := Path(scratch, "empty")).mkdir()
            print(f"{name:17} its task  {measure(site, empty, *use)}", flush=True)


if __name__ == "__main__":
    main()
