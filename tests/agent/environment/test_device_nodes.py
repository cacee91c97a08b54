"""Creating the driver's files in /dev."""

import os
import stat

import pytest

from gputide.agent.environment import device_nodes
from gputide.core.protocol import GpuReport
from tests.support import needs

GPU = GpuReport("GPU-a", 0, "A10", minor=2)
MAJORS_TEXT = "Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n{uvm}\nBlock devices:\n259 blkext\n"


@pytest.fixture
def devices(tmp_path, monkeypatch):
    for name in ("dev", "bin"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "dev"


def install_program(devices, name, script):
    program = devices.with_name("bin") / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def test_nvidia_modprobe_is_asked_for_every_node(devices, tmp_path):
    install_program(devices, "nvidia-modprobe", f'echo "$@" >> {tmp_path}/calls')
    device_nodes.create([GPU], devices, tmp_path / "no-drivers")
    assert (tmp_path / "calls").read_text().splitlines() == [
        "--unified-memory --create-nvidia-device-file=0",
        "--create-nvidia-device-file=255",
        "--create-nvidia-device-file=2",
    ]
    assert device_nodes.missing_names([GPU], devices) == ["nvidiactl", "nvidia-uvm", "nvidia2"]


def test_without_nvidia_modprobe_root_loads_the_module_and_makes_them(devices, tmp_path):
    needs.root("to make device nodes")
    majors_file = tmp_path / "majors_file"
    majors_file.write_text(MAJORS_TEXT.format(uvm=""))
    with_uvm = MAJORS_TEXT.format(uvm="510 nvidia-uvm")
    install_program(devices, "modprobe", f"""[ "$1" = nvidia-uvm ] && echo '{with_uvm}' > {majors_file}""")
    device_nodes.create([GPU], devices, majors_file)
    numbers = {path.name: (os.major(path.stat().st_rdev), os.minor(path.stat().st_rdev)) for path in devices.iterdir()}
    assert numbers == {
        "nvidiactl": (195, 255),
        "nvidia2": (195, 2),
        "nvidia-uvm": (510, 0),
        "nvidia-uvm-tools": (510, 1),
    }
    assert (devices / "nvidia-uvm").stat().st_mode == stat.S_IFCHR | 0o666


def test_nothing_is_run_when_they_are_all_there(devices, tmp_path):
    install_program(devices, "nvidia-modprobe", f": > {tmp_path}/called")
    for name in device_nodes.required_names([GPU]):
        (devices / name).touch()
    device_nodes.create([GPU], devices)
    assert not (tmp_path / "called").exists()
