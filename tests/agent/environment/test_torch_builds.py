"""Choosing a build of PyTorch for a host's driver and GPUs."""

import pytest

from gputide.agent.environment.builders import torch_builds
from gputide.agent.environment.builders.torch_builds import ANY, TorchBuild
from gputide.core.projects.requirements import Index, Requirements
from gputide.core.protocol import GpuReport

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


OLDER = TorchBuild(older_than="2.11")
SUITABLE = TorchBuild(backend="cu126")
NAMED = TorchBuild(backend="cu121")
OWN_INDEX = "https://pytorch.example.org/whl/cu121"


def adapt(*lines, is_locked=False, followed=(), pytorchs=()):
    requirements = Requirements("file", lines, is_locked=is_locked)
    return torch_builds.adapt_to_project([SUITABLE, OLDER], requirements, followed=followed, pytorchs=pytorchs)


def test_a_project_with_an_index_of_its_own_still_gets_a_suitable_release_first():
    assert adapt("torch", followed=[Index("https://example.org/wheels", "--find-links")]) == [OLDER, ANY]


@pytest.mark.parametrize("line", ["torch==2.4.0+cu121", "torch @ https://example.org/torch.whl"])
def test_a_project_may_name_its_own_build(line):
    assert adapt(line) == [ANY]


def test_pytorchs_index_in_a_project_stands_for_its_build():
    assert adapt("torch", pytorchs=[Index(OWN_INDEX, "--index-url")]) == [NAMED]
    assert adapt("torch", pytorchs=[Index(OWN_INDEX, packages=("torch",))]) == [NAMED]
    assert adapt("torch", pytorchs=[Index(OWN_INDEX, "--extra-index-url")]) == [NAMED, OLDER]
    assert adapt("torch", followed=[Index(OWN_INDEX, "--index-url")]) == [ANY]


def test_the_page_of_all_builds_takes_the_build_from_the_version():
    page = Index("https://pytorch.example.org/whl/torch_stable.html", "--find-links")
    assert adapt("torch==1.13.1+cu121", pytorchs=[page])[0] == NAMED


def test_a_locked_release_is_left_alone_if_it_suits_and_otherwise_gets_another_build():
    assert adapt("torch==2.10.0 --hash=sha256:ab", is_locked=True) == [ANY]
    assert adapt("torch==2.13.0 --hash=sha256:ab", is_locked=True) == [SUITABLE]
    assert adapt("six==1.17.0", is_locked=True) == [ANY]


@pytest.mark.parametrize(
    ("gpus", "cuda"),
    [(make_gpus("550.54", AMPERE), "12.4"), (make_gpus("590.1", AMPERE), "13.0"), (make_gpus("580.65", VOLTA), "12.9")],
)
def test_conda_is_told_the_newest_cuda_that_works(gpus, cuda):
    assert torch_builds.newest_cuda(gpus) == cuda
