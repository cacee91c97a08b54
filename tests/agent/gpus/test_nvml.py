"""Reading and assigning GPUs with the real nvidia-ml-py, against a stub of the driver's library."""

import os
import shutil
import subprocess
from contextlib import closing

import msgspec
import psutil
import pytest

from gputide.agent.gpus import allocation, sampler
from gputide.agent.gpus.allocation import GpuAllocator, is_in_use
from gputide.agent.gpus.sampler import Sampler
from gputide.agent.state.owner_policy import OwnerPolicy
from gputide.core.protocol import Assignment, GpuProcess, GpuReport
from tests.support.nvml import GPU_IS_LOST, HANGS, NO_PERMISSION, NOT_SUPPORTED, StubDriver, card

TASK = Assignment("token", task_id="task", attempt=1, start=0, gpu_uuids=["GPU-a"], cpus=1, memory_mib=1, command=[])


@pytest.fixture
def driver(tmp_path, monkeypatch):
    driver = StubDriver(tmp_path)
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    with closing(Sampler()) as source:
        driver.allocator = GpuAllocator(lambda busy_uuids: source, OwnerPolicy(tmp_path))
        yield driver


def report_as_json(driver):
    return msgspec.to_builtins(list(driver.allocator.report()))


def read_first_gpu(driver):
    gpus, _ = driver.allocator.report()
    return gpus[0]


def test_every_reading_arrives_in_its_unit(driver):
    driver.show(card("GPU-a", minor=3, used=8195, load=87, pid=os.getpid(), pid_mib=8192))
    (gpu,), problem = report_as_json(driver)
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
        "compute_capability": 8.6,
        "shares_host_memory": False,
        "reports_xids": True,
    }
    assert process["pid"] == os.getpid()
    assert process["memory_mib"] == 8192
    assert problem == ""


def test_what_a_card_does_not_say_is_null_and_it_is_not_taken_for_idle(driver):
    unsupported = dict.fromkeys(("load", "milliwatts", "celsius"), NOT_SUPPORTED)
    driver.show(card("GPU-a", used=NO_PERMISSION, pid=NO_PERMISSION, **unsupported))
    (gpu,), _ = report_as_json(driver)
    known = {name for name, value in gpu.items() if value is not None}
    assert known.isdisjoint({"memory_mib", "memory_used_mib", "utilisation_percent", "power_watts"})
    assert known.isdisjoint({"temperature_celsius", "processes", "in_use"})
    assert driver.allocator.assign_if_idle(TASK) is None


def test_a_card_whose_processes_cannot_be_listed_is_not_taken_for_idle(driver):
    driver.show(card("GPU-a", pid=NO_PERMISSION))
    assert read_first_gpu(driver).in_use is None


def test_a_lost_card_is_named_and_does_not_hide_the_others(driver):
    gpus = [card(f"GPU-{n}", minor=n) for n in range(4)]
    driver.show(*gpus)
    driver.allocator.report()
    driver.show(gpus[0], card("GPU-1", minor=GPU_IS_LOST), *gpus[2:])
    faults = {gpu["uuid"]: gpu["fault"] for gpu in report_as_json(driver)[0]}
    assert faults == {"GPU-0": "", "GPU-1": "It does not answer: GPU is lost.", "GPU-2": "", "GPU-3": ""}


def test_a_card_in_mig_mode_is_withheld_with_the_reason(driver):
    driver.show(card("GPU-a", mig=1))
    assert "MIG mode" in read_first_gpu(driver).fault
    assert driver.allocator.assign_if_idle(TASK) is None


@pytest.mark.parametrize(
    ("xid", "advice"),
    [(79, "Reboot"), (48, "reset the card"), (109, "reset the card"), (74, "catalogue"), (999, "catalogue")],
)
def test_an_xid_of_the_card_withholds_it_and_says_what_to_do(driver, xid, advice):
    driver.show(card("GPU-a", xid=xid))
    driver.allocator.report()
    fault = read_first_gpu(driver).fault
    assert f"Xid {xid}." in fault
    assert advice in fault


@pytest.mark.parametrize("xid", [8, 13, 31, 32, 43, 45, 63, 69, 92, 94, 121])
def test_an_xid_that_needs_no_action_or_only_a_new_start_withholds_nothing(driver, xid):
    driver.show(card("GPU-a", xid=xid))
    driver.allocator.report()
    assert read_first_gpu(driver).fault == ""


def test_a_driver_that_is_upgraded_under_a_running_agent_is_noticed_before_the_next_task(driver):
    driver.show(card("GPU-a"))
    assert read_first_gpu(driver).in_use is False
    driver.upgrade_without_a_reboot()
    assert driver.allocator.assign_if_idle(TASK) is None
    assert "It has been upgraded, so reboot the host." in report_as_json(driver)[1]


def test_a_remote_desktop_is_not_use_although_it_holds_a_cuda_context(driver, tmp_path):
    program = shutil.copy(shutil.which("sleep"), tmp_path / "gnome-remote-desktop-daemon")
    with subprocess.Popen([program, "600"]) as desktop:
        try:
            driver.show(card("GPU-a", used=300, pid=desktop.pid, pid_mib=260))
            assert read_first_gpu(driver).in_use is False
        finally:
            desktop.kill()


def test_memory_with_no_process_is_not_use_on_a_card_that_is_a_numa_node(driver, monkeypatch):
    monkeypatch.setenv("NVML_STUB_NUMA", "1")
    driver.show(card("GPU-a", used=9000))
    assert read_first_gpu(driver).in_use is False
    driver.show(card("GPU-a", used=9000, pid=os.getpid(), pid_mib=500))
    assert read_first_gpu(driver).in_use is True


def test_a_card_with_no_memory_of_its_own_offers_the_hosts(driver):
    driver.show(card("GPU-a", used=NOT_SUPPORTED))
    gpu = read_first_gpu(driver)
    assert gpu.memory_mib == psutil.virtual_memory().total // 2**20
    assert gpu.memory_used_mib is None
    assert gpu.in_use is False


def test_without_a_driver_nothing_is_simulated_and_it_is_tried_again(driver):
    assert report_as_json(driver) == [[], "The NVIDIA driver cannot be used: Driver Not Loaded."]
    driver.show(card("GPU-a"))
    assert read_first_gpu(driver).uuid == "GPU-a"


def test_a_call_that_hangs_is_given_up_on(driver, monkeypatch):
    driver.show(card("GPU-a"))
    driver.allocator.report()
    driver.show(card("GPU-a", load=HANGS))
    with monkeypatch.context() as patch:
        patch.setattr(sampler, "_ANSWER_SECONDS", 0.2)
        assert report_as_json(driver) == [[], "The NVIDIA driver does not answer."]
    driver.show(card("GPU-a"))
    assert read_first_gpu(driver).in_use is False


@pytest.mark.parametrize("overdue", [False, True])
def test_memory_that_a_task_left_makes_the_next_one_wait_and_in_the_end_withdraws_the_card(
    driver, monkeypatch, overdue
):
    monkeypatch.setattr(allocation, "_SETTLE_SECONDS", 0 if overdue else 600)
    driver.show(card("GPU-a"))
    assert driver.allocator.assign_if_idle(TASK)
    driver.show(card("GPU-a", used=9000))
    driver.allocator.release(TASK.token, was_used=True)
    gpu = read_first_gpu(driver)
    assert gpu.settling is not overdue
    is_withdrawn = "not been freed" in gpu.fault
    assert is_withdrawn is overdue
    assert driver.allocator.assign_if_idle(TASK) is None
    driver.show(card("GPU-a"))
    assert read_first_gpu(driver).fault == ""
    assert driver.allocator.assign_if_idle(TASK)


def test_an_owner_who_starts_right_after_a_task_is_not_a_fault(driver):
    driver.show(card("GPU-a"))
    driver.allocator.assign_if_idle(TASK)
    driver.allocator.release(TASK.token, was_used=True)
    driver.show(card("GPU-a", used=9000, pid=os.getpid(), pid_mib=8900))
    gpu = read_first_gpu(driver)
    assert gpu.in_use is True
    assert not gpu.settling
    assert gpu.fault == ""


def test_a_display_server_is_not_use_but_unexplained_memory_is():
    desktop = [GpuProcess(1, 1500, compute=False)]
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=1600, processes=desktop)) is False
    assert is_in_use(GpuReport("a", 0, "A10", memory_used_mib=9000, processes=desktop)) is True
