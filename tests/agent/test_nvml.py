"""The real nvidia-ml-py, against a stub of the driver's library."""

import json
import os
import subprocess
import sys

import pytest

from gputide.agent.cards import is_in_use
from gputide.agent.simulated import parse_cards
from gputide.core.errors import InputError
from gputide.core.protocol import GpuProcess, GpuReport
from tests.support.nvml import GPU_IS_LOST, NO_PERMISSION, NOT_SUPPORTED, StubDriver, card

REPORT = """
import sys, msgspec
from gputide.agent.cards import Cards
from gputide.agent.nvml import Nvml
sys.stdout.buffer.write(msgspec.json.encode(Cards(lambda working: Nvml()).report()))
"""


@pytest.fixture
def driver(tmp_path):
    return StubDriver(tmp_path)


def report(driver):
    return json.loads(subprocess.check_output([sys.executable, "-c", REPORT], env=os.environ | driver.env))


def test_every_reading_arrives_in_its_unit(driver):
    driver.show(card("GPU-a", minor=3, used=8195, load=87, pid=os.getpid(), pid_mib=8192))
    (gpu,), problem = report(driver)
    (process,) = gpu.pop("processes")
    assert gpu == {
        "uuid": "GPU-a",
        "index": 0,
        "minor": 3,
        "model": "NVIDIA A10",
        "memory_mib": 23028,
        "simulated": False,
        "utilisation_percent": 87,
        "memory_used_mib": 8195,
        "power_watts": 61.5,
        "temperature_celsius": 41,
        "in_use": True,
    }
    assert (process["pid"], process["memory_mib"], problem) == (os.getpid(), 8192, "")


def test_what_a_card_does_not_say_is_null_and_it_is_not_taken_for_idle(driver):
    unsupported = dict.fromkeys(("load", "milliwatts", "celsius"), NOT_SUPPORTED)
    driver.show(card("GPU-a", used=NO_PERMISSION, pid=NO_PERMISSION, **unsupported))
    (gpu,), _ = report(driver)
    known = {name for name, value in gpu.items() if value is not None}
    assert known == {"uuid", "index", "minor", "model", "simulated"}


def test_a_lost_card_does_not_hide_the_others(driver):
    driver.show(card("GPU-a"), card("GPU-b", minor=GPU_IS_LOST), card("GPU-c", minor=2))
    assert [(gpu["uuid"], gpu["in_use"]) for gpu in report(driver)[0]] == [("GPU-a", False), ("GPU-c", False)]


def test_without_a_driver_nothing_is_simulated(driver):
    assert report(driver) == [[], "The NVIDIA driver cannot be used: Driver Not Loaded."]


def test_a_display_server_is_not_use_but_unexplained_memory_is():
    desktop = [GpuProcess(1, 1500, compute=False)]
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=1600, processes=desktop)) is False
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=9000, processes=desktop)) is True


def test_simulated_cards_are_described_briefly():
    assert parse_cards("2xRTX 4090, A100 40GB") == [("RTX 4090", 24564), ("RTX 4090", 24564), ("A100 40GB", 40960)]
    for spec in ("", "0xA100", "2x", "99xT4"):
        with pytest.raises(InputError):
            parse_cards(spec)
