"""The files in /dev through which CUDA reaches the driver.

After a boot some of them are missing until the first CUDA program creates them, with the setuid nvidia-modprobe. That
cannot work inside a sandbox, so the agent creates them before it starts a task.
"""

import os
import shutil
import stat
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gputide.core.protocol import GpuReport

_CONTROL_MINOR = 255
_HELPER_TIMEOUT_SECONDS = 10


def names_for_sandbox(gpus: Sequence[GpuReport]) -> list[str]:
    """Return the nodes that a task on these GPUs may open, including two that it can do without."""
    names = required_names(gpus)
    return [*names, "nvidia-uvm-tools", "nvidia-modeset"] if names else []


def required_names(gpus: Sequence[GpuReport]) -> list[str]:
    gpu_names = [f"nvidia{minor}" for minor in _minor_numbers(gpus)]
    return ["nvidiactl", "nvidia-uvm", *gpu_names] if gpu_names else []


def missing_names(gpus: Sequence[GpuReport], dev_folder: Path = Path("/dev")) -> list[str]:
    return [name for name in required_names(gpus) if not (dev_folder / name).exists()]


def create(
    gpus: Sequence[GpuReport], dev_folder: Path = Path("/dev"), majors_file: Path = Path("/proc/devices")
) -> None:
    """Create the missing nodes, as far as this user can. The CUDA test names any that are still missing."""
    if missing_names(gpus, dev_folder) and shutil.which("nvidia-modprobe"):
        _try_to_run("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
        for minor in [_CONTROL_MINOR, *_minor_numbers(gpus)]:
            _try_to_run("nvidia-modprobe", f"--create-nvidia-device-file={minor}")
    # Some packages of the driver come without nvidia-modprobe.
    if missing_names(gpus, dev_folder) and os.geteuid() == 0:
        with suppress(OSError):
            _create_as_root(gpus, dev_folder, majors_file)


def _create_as_root(gpus: Sequence[GpuReport], dev_folder: Path, majors_file: Path) -> None:
    majors = _read_major_numbers(majors_file)
    # Older drivers register under the second name.
    driver_major = majors.get("nvidia") or majors.get("nvidia-frontend")
    if driver_major is None:
        return
    _create_node(dev_folder / "nvidiactl", driver_major, _CONTROL_MINOR)
    for minor in _minor_numbers(gpus):
        _create_node(dev_folder / f"nvidia{minor}", driver_major, minor)
    if "nvidia-uvm" not in majors:
        _try_to_run("modprobe", "nvidia-uvm")
        majors = _read_major_numbers(majors_file)
    if uvm_major := majors.get("nvidia-uvm"):
        _create_node(dev_folder / "nvidia-uvm", uvm_major, minor=0)
        _create_node(dev_folder / "nvidia-uvm-tools", uvm_major, minor=1)


def _minor_numbers(gpus: Sequence[GpuReport]) -> list[int]:
    return [gpu.minor for gpu in gpus if gpu.minor is not None]


def _read_major_numbers(majors_file: Path) -> dict[str, int]:
    """Return the kernel's number for each driver of character devices, by the driver's name."""
    character_devices = majors_file.read_text().partition("Block devices:")[0]
    lines_after_heading = character_devices.splitlines()[1:]
    majors = {}
    for line in lines_after_heading:
        if line:
            number, name = line.split()[:2]
            majors[name] = int(number)
    return majors


def _create_node(path: Path, major: int, minor: int) -> None:
    with suppress(FileExistsError):
        os.mknod(path, stat.S_IFCHR, os.makedev(major, minor))
        path.chmod(0o666)


def _try_to_run(*command: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, capture_output=True, timeout=_HELPER_TIMEOUT_SECONDS, check=False)
