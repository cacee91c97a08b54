"""The real nvidia-ml-py, against a stub of the driver's library."""

import os
from contextlib import closing

import msgspec
import pytest

from gputide.agent import cards, sampler
from gputide.agent.cards import Cards, is_in_use
from gputide.agent.policy import Policy
from gputide.agent.sampler import Sampler
from gputide.agent.simulated import parse_cards
from gputide.core.errors import InputError
from gputide.core.protocol import Assignment, GpuProcess, GpuReport
from tests.support.nvml import GPU_IS_LOST, HANGS, NO_PERMISSION, NOT_SUPPORTED, StubDriver, card

TASK = Assignment("token", "task", 1, 0, ["GPU-a"], 1, 1, [])


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = StubDriver(tmp_path)
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    with closing(Sampler()) as source:
        driver.cards = Cards(lambda working: source, Policy(tmp_path))
        yield driver


def report(driver):
    return msgspec.to_builtins(list(driver.cards.report()))


def only_card(driver):
    return driver.cards.report()[0][0]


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
        "tflops": 81.92,
        "utilisation_percent": 87,
        "memory_used_mib": 8195,
        "power_watts": 61.5,
        "temperature_celsius": 41,
        "in_use": True,
        "settling": False,
        "fault": "",
        "driver": "580.65",
    }
    assert (process["pid"], process["memory_mib"], problem) == (os.getpid(), 8192, "")


def test_what_a_card_does_not_say_is_null_and_it_is_not_taken_for_idle(driver):
    unsupported = dict.fromkeys(("load", "milliwatts", "celsius"), NOT_SUPPORTED)
    driver.show(card("GPU-a", used=NO_PERMISSION, pid=NO_PERMISSION, **unsupported))
    (gpu,), _ = report(driver)
    known = {name for name, value in gpu.items() if value is not None}
    assert known == {"uuid", "index", "minor", "model", "simulated", "settling", "fault", "driver", "tflops"}
    assert driver.cards.take_if_idle(TASK) is None


def test_a_card_whose_processes_cannot_be_listed_is_not_taken_for_idle(driver):
    driver.show(card("GPU-a", pid=NO_PERMISSION))
    assert only_card(driver).in_use is None


def test_a_lost_card_is_named_and_does_not_hide_the_others(driver):
    four = [card(f"GPU-{n}", minor=n) for n in range(4)]
    driver.show(*four)
    report(driver)
    driver.show(four[0], card("GPU-1", minor=GPU_IS_LOST), *four[2:])
    faults = {gpu["uuid"]: gpu["fault"] for gpu in report(driver)[0]}
    assert faults == {"GPU-0": "", "GPU-1": "It does not answer: GPU is lost.", "GPU-2": "", "GPU-3": ""}


def test_a_card_in_mig_mode_is_withheld_with_the_reason(driver):
    driver.show(card("GPU-a", mig=1))
    assert ("MIG mode" in only_card(driver).fault, driver.cards.take_if_idle(TASK)) == (True, None)


@pytest.mark.parametrize(("xid", "is_the_cards_fault"), [(79, True), (48, True), (31, False)])
def test_an_xid_withdraws_the_card_unless_it_is_the_programs_fault(driver, xid, is_the_cards_fault):
    driver.show(card("GPU-a", xid=xid))
    faults = [only_card(driver).fault for _ in range(3)]
    assert (f"Xid {xid}" in faults[-1]) is is_the_cards_fault


def test_without_a_driver_nothing_is_simulated_and_it_is_tried_again(driver):
    assert report(driver) == [[], "The NVIDIA driver cannot be used: Driver Not Loaded."]
    driver.show(card("GPU-a"))
    assert only_card(driver).uuid == "GPU-a"


def test_a_call_that_hangs_is_given_up_on(driver, monkeypatch):
    driver.show(card("GPU-a"))
    report(driver)
    driver.show(card("GPU-a", load=HANGS))
    with monkeypatch.context() as patch:
        patch.setattr(sampler, "_ANSWER_SECONDS", 0.2)
        assert report(driver) == [[], "The NVIDIA driver does not answer."]
    driver.show(card("GPU-a"))
    assert only_card(driver).in_use is False


@pytest.mark.parametrize("overdue", [False, True])
def test_memory_that_a_task_left_makes_the_next_one_wait_and_in_the_end_withdraws_the_card(
    driver, monkeypatch, overdue
):
    monkeypatch.setattr(cards, "_SETTLE_SECONDS", 0 if overdue else 600)
    driver.show(card("GPU-a"))
    assert driver.cards.take_if_idle(TASK)
    driver.show(card("GPU-a", used=9000))
    driver.cards.release(TASK.token, used=True)
    gpu = only_card(driver)
    assert (gpu.settling, "not been freed" in gpu.fault, driver.cards.take_if_idle(TASK)) == (
        not overdue,
        overdue,
        None,
    )
    driver.show(card("GPU-a"))
    assert (only_card(driver).fault, bool(driver.cards.take_if_idle(TASK))) == ("", True)


def test_an_owner_who_starts_right_after_a_task_is_not_a_fault(driver):
    driver.show(card("GPU-a"))
    driver.cards.take_if_idle(TASK)
    driver.cards.release(TASK.token, used=True)
    driver.show(card("GPU-a", used=9000, pid=os.getpid(), pid_mib=8900))
    gpu = only_card(driver)
    assert (gpu.in_use, gpu.settling, gpu.fault) == (True, False, "")


def test_a_display_server_is_not_use_but_unexplained_memory_is():
    desktop = [GpuProcess(1, 1500, compute=False)]
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=1600, processes=desktop)) is False
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=9000, processes=desktop)) is True


def test_simulated_cards_are_described_briefly():
    assert parse_cards("2xRTX 4090, A100 40GB") == [("RTX 4090", 24564), ("RTX 4090", 24564), ("A100 40GB", 40960)]
    for spec in ("", "0xA100", "2x", "99xT4"):
        with pytest.raises(InputError):
            parse_cards(spec)
