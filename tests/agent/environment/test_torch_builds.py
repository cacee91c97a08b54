"""Choosing a build of PyTorch for a host's driver and GPUs."""

import pytest

from gputide.agent.environment import torch_builds
from gputide.agent.environment.torch_builds import ANY, TorchBuild
from gputide.core.protocol import GpuReport
from gputide.core.requirements import Requirements

PASCAL = 6.1
VOLTA = 7.0
TURING = 7.5
AMPERE = 8.0
BLACKWELL = 12.0


def make_gpus(driver, *capabilities):
    return [
        GpuReport(f"GPU-{index}", index, model="", driver=driver, compute_capability=capability)
        for index, capability in enumerate(capabilities)
    ]


@pytest.mark.parametrize(
    ("gpus", "backend", "older_than"),
    [
        (make_gpus("550.54.15", AMPERE), "cu126", "2.11"),
        (make_gpus("550.54.15", None), "cu126", "2.11"),
        (make_gpus("580.65", VOLTA), "cu126", "2.11"),
        (make_gpus("580.65", AMPERE, PASCAL), "cu126", "2.8"),
        (make_gpus("570.86", BLACKWELL), "cu128", "2.11"),
        (make_gpus("470.256", VOLTA), "cu118", "2.1"),
    ],
)
def test_an_old_driver_or_card_gets_a_build_for_it_or_else_an_older_release(gpus, backend, older_than):
    release = TorchBuild(older_than=older_than)
    assert torch_builds.choose(gpus, "auto", has_own_index=False) == [TorchBuild(backend=backend), release]
    assert torch_builds.choose(gpus, "auto", has_own_index=True) == [release]


@pytest.mark.parametrize("gpus", [make_gpus("580.65", TURING, BLACKWELL), make_gpus("", None), []])
def test_a_new_or_simulated_host_gets_the_indexs_own_build(gpus):
    assert torch_builds.choose(gpus, "auto", has_own_index=False) == [ANY]


def test_volta_beside_blackwell_gets_the_last_release_that_serves_both():
    gpus = make_gpus("580.65", VOLTA, BLACKWELL)
    assert torch_builds.choose(gpus, "auto", has_own_index=False) == [TorchBuild(older_than="2.11")]


def test_a_card_that_is_not_lent_does_not_hold_the_others_back():
    display = GpuReport("GPU-d", 1, "", driver="580.65", compute_capability=PASCAL, fault="It is left out.")
    assert torch_builds.choose([*make_gpus("580.65", AMPERE), display], "auto", has_own_index=False) == [ANY]


def test_the_owners_setting_overrides_the_automatic_choice():
    gpus = make_gpus("550.54.15", AMPERE)
    assert torch_builds.choose(gpus, "index", has_own_index=False) == [ANY]
    assert torch_builds.choose(gpus, "cu124", has_own_index=True) == [TorchBuild(backend="cu124")]


def test_a_project_with_an_index_of_its_own_still_gets_a_suitable_release_first():
    builds = torch_builds.choose(make_gpus("550.54.15", AMPERE), "auto", has_own_index=False)
    needs = Requirements("requirements.txt", ("-f https://example.org/wheels", "torch"))
    assert torch_builds.adapt_to_project(builds, needs) == [TorchBuild(older_than="2.11"), ANY]
