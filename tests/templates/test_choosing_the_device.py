"""How the shipped scripts choose between the GPU and the CPU. A mock of PyTorch tells them which is there."""

import runpy
import sys
from unittest.mock import MagicMock

import pytest

from gputide.templates import shipped


@pytest.fixture
def torch(monkeypatch):
    torch = MagicMock(__version__="2.13.0")
    torch.version.cuda = "13.0"
    torch.cuda.is_available.return_value = False
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


@pytest.fixture(params=["detect_objects.py", "train_example.py"])
def choose_device(request, torch):
    return runpy.run_path(f"{shipped.__path__[0]}/{request.param}")["choose_device"]


def test_a_real_gpu_that_pytorch_cannot_use_fails_the_task(choose_device, monkeypatch):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "GPU-a")
    with pytest.raises(SystemExit, match=r"PyTorch 2.13.0, built for CUDA 13.0, cannot use this task's GPU"):
        choose_device()


def test_with_no_real_gpu_it_says_that_it_uses_the_cpu(choose_device, monkeypatch, capsys):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "void")
    assert choose_device() == "cpu"
    assert "runs on the CPU" in capsys.readouterr().out


def test_a_gpu_that_works_is_used(choose_device, torch):
    torch.cuda.is_available.return_value = True
    assert choose_device() == "cuda"
