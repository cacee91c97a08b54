"""The files in /dev through which CUDA reaches the driver.

After a boot some of them are missing until the first CUDA program makes them, with the setuid nvidia-modprobe. That
cannot work inside a sandbox, so the agent makes them before it starts a task.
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
_HELPER_SECONDS = 10


def for_sandbox(gpus: Sequence[GpuReport]) -> list[str]:
    """The names of all that a task on these cards may open. It can do without the two that are not required."""
    names = required(gpus)
    return [*names, "nvidia-uvm-tools", "nvidia-modeset"] if names else []


def required(gpus: Sequence[GpuReport]) -> list[str]:
    cards = [f"nvidia{minor}" for minor in _minors(gpus)]
    return ["nvidiactl", "nvidia-uvm", *cards] if cards else []


def missing(gpus: Sequence[GpuReport], devices: Path = Path("/dev")) -> list[str]:
    return [name for name in required(gpus) if not (devices / name).exists()]


def create(gpus: Sequence[GpuReport], devices: Path = Path("/dev"), majors_file: Path = Path("/proc/devices")) -> None:
    """Make those that are missing, as far as this user can. The CUDA test names any that are still missing."""
    if missing(gpus, devices) and shutil.which("nvidia-modprobe"):
        _run("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
        for minor in [_CONTROL_MINOR, *_minors(gpus)]:
            _run("nvidia-modprobe", f"--create-nvidia-device-file={minor}")
    # Some packages of the driver come without that helper.
    if missing(gpus, devices) and os.geteuid() == 0:
        with suppress(OSError):
            _create_as_root(gpus, devices, majors_file)


def _create_as_root(gpus: Sequence[GpuReport], devices: Path, majors_file: Path) -> None:
    majors = _read_majors(majors_file)
    # Older drivers register under the second name.
    driver_major = majors.get("nvidia") or majors.get("nvidia-frontend")
    if driver_major is None:
        return
    _make_node(devices / "nvidiactl", driver_major, _CONTROL_MINOR)
    for minor in _minors(gpus):
        _make_node(devices / f"nvidia{minor}", driver_major, minor)
    if "nvidia-uvm" not in majors:
        _run("modprobe", "nvidia-uvm")
        majors = _read_majors(majors_file)
    if uvm_major := majors.get("nvidia-uvm"):
        _make_node(devices / "nvidia-uvm", uvm_major, 0)
        _make_node(devices / "nvidia-uvm-tools", uvm_major, 1)


def _minors(gpus: Sequence[GpuReport]) -> list[int]:
    return [gpu.minor for gpu in gpus if gpu.minor is not None]


def _read_majors(majors_file: Path) -> dict[str, int]:
    """The kernel's number for each driver of character devices, by name."""
    character_devices = majors_file.read_text().partition("Block devices:")[0]
    rows = [line.split() for line in character_devices.splitlines()[1:] if line]
    return {row[1]: int(row[0]) for row in rows}


def _make_node(path: Path, major: int, minor: int) -> None:
    with suppress(FileExistsError):
        os.mknod(path, stat.S_IFCHR, os.makedev(major, minor))
        path.chmod(0o666)


def _run(*command: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, capture_output=True, timeout=_HELPER_SECONDS, check=False)
