"""`make test-projects`: real projects with real packages, unchanged, on a host whose tasks have no network.

It downloads PyTorch, Lightning and Transformers, a small model from the hub, and packages from conda-forge.
"""

import os
import re
from contextlib import closing

import pytest

from tests.support import needs
from tests.support.deployment import Site, run_command
from tests.support.index import PackageIndex
from tests.support.projects import pyproject, run_uv, write_files

TORCH = "torch==2.13.0"
MODEL = "distilbert/distilgpt2"
HOSTS_VARIABLES = ("SSL_CERT_FILE", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")

OWN_PACKAGE = """
[project.scripts]
train = "mine.train:main"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
LIGHTNING_MODEL = """
import lightning, torch

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        return (self.layer(batch) - 2 * batch).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.linspace(-1, 1, 64).unsqueeze(1), batch_size=8, shuffle=True)
"""
HYDRA_SCRIPT = """
import hydra, lightning
from mine.model import Line

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config):
    model = Line()
    lightning.Trainer(max_epochs=config.epochs, enable_progress_bar=False).fit(model)
    print(f"hydra {hydra.__version__}, {config.epochs} epochs, slope {model.layer.weight.item():.1f}")
"""
RANKS_SCRIPT = """
import lightning
from model import Line

trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, enable_progress_bar=False)
trainer.fit(Line())
environment = type(trainer.strategy.cluster_environment).__name__
print(f"lightning rank {trainer.global_rank} of {trainer.world_size} in {environment}\\n", end="")
"""
TORCHRUN_SCRIPT = """
import torch, torch.distributed as distributed

distributed.init_process_group("gloo")
total = torch.tensor(distributed.get_rank() + 1)
distributed.all_reduce(total)
print(f"torchrun rank {distributed.get_rank()} has {total.item()}\\n", end="")
distributed.destroy_process_group()
"""
BATCH_SCRIPT = """#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --mem=4G
#SBATCH --time=00:20:00
set -e
module load cuda/12.6
source ~/.bashrc
conda activate lab
srun python ranks.py

head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(srun --nodes=1 --ntasks=1 -w "$head_node" hostname --ip-address)
srun --ntasks=1 torchrun --nnodes "$SLURM_NNODES" --nproc_per_node "$SLURM_GPUS_ON_NODE" \\
    --rdzv_id "$SLURM_JOB_ID" --rdzv_backend c10d --rdzv_endpoint "$address:29500" sum.py
"""
TRAINER_SCRIPT = f"""
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

ids = AutoTokenizer.from_pretrained("{MODEL}")("The machine is idle at night.")["input_ids"]
arguments = TrainingArguments("out", max_steps=3, per_device_train_batch_size=1, save_strategy="no", report_to=[])
model = AutoModelForCausalLM.from_pretrained("{MODEL}")
result = Trainer(model, arguments, train_dataset=[dict(input_ids=ids, labels=ids)] * 3).train()
print("trained for", result.global_step, "steps")
"""
ENVIRONMENT = """
name: lab
channels:
  - conda-forge
dependencies:
  - python=3.12
  - numpy
  - pip
  - pip:
      - hydra-core==1.3.2
      - -e .
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    needs.sandbox()
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The owner's index. pip fills it, so that a machine which has a small build of PyTorch can use that."""
    with closing(PackageIndex(tmp_path_factory.mktemp("index"))) as index:
        tools = ["setuptools", "hatchling", "editables", "huggingface-hub>=1"]
        index.download(TORCH, "lightning", "hydra-core==1.3.2", "transformers", "accelerate", *tools)
        yield index


def add_host(site, *flags):
    return site.add_host(
        *flags, gpus="2xRTX 4090", env={name: os.environ[name] for name in os.environ if name in HOSTS_VARIABLES}
    )


@pytest.fixture(scope="module")
def host(site, index):
    return add_host(site, "--package-index", index.url)


def output_of(site, folder, *arguments):
    result = run_command([*site.program, *arguments], env=site.cli_environment(), cwd=folder, timeout=None)
    output = result.stderr + result.stdout
    print(output)
    assert result.returncode == 0
    return output


def test_lightning_with_hydra_under_uvs_lock_file(site, host, index, tmp_path):
    files = {
        "pyproject.toml": pyproject("lightning", "hydra-core", more=OWN_PACKAGE).replace(">=3.10", "==3.11.*"),
        "src/mine/__init__.py": "",
        "src/mine/model.py": LIGHTNING_MODEL,
        "src/mine/train.py": HYDRA_SCRIPT,
        "src/mine/conf/__init__.py": "",
        "src/mine/conf/config.yaml": "epochs: 1\n",
    }
    # The index has only this machine's packages, so the lock file is made for this kind of machine alone.
    files["pyproject.toml"] += "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n"
    write_files(tmp_path, files)
    run_uv(tmp_path, index, "lock")
    output = output_of(site, tmp_path, "run", "--host", host.name, "--mem", "4G", "uv", "run", "train", "epochs=5")
    assert "installed uv.lock" in output
    assert "hydra 1.3.2, 5 epochs, slope 2.0" in output
    assert list(tmp_path.glob("lightning_logs/*/checkpoints/*.ckpt"))


def test_a_hugging_face_trainer_with_its_model(site, host, tmp_path):
    write_files(tmp_path, {"requirements.txt": "torch\ntransformers\naccelerate\n", "train.py": TRAINER_SCRIPT})
    output = output_of(
        site, tmp_path, "run", "--host", host.name, "--mem", "6G", "--model", MODEL, "python", "train.py"
    )
    assert "trained for 3 steps" in output


def test_a_conda_project_from_the_public_sources(site, tmp_path):
    needs.program("micromamba")
    script = "import sys, hydra, numpy, mine; print(*sys.version_info[:2], hydra.__version__, numpy.ones(3).sum())"
    files = {
        "environment.yml": ENVIRONMENT,
        "setup.py": "import setuptools\nsetuptools.setup(name='mine', package_dir={'': 'code'}, packages=['mine'])",
        "code/mine/__init__.py": "",
    }
    write_files(tmp_path, files)
    host = add_host(site)
    assert "3 12 1.3.2 3.0" in output_of(site, tmp_path, "run", "--host", host.name, "python", "-c", script)
    assert "is installed already" in output_of(site, tmp_path, "run", "--host", host.name, "python", "-c", script)


def test_a_batch_script_with_two_ranks(site, host, tmp_path):
    files = {
        "requirements.txt": "lightning\n",
        "job.sbatch": BATCH_SCRIPT,
        "model.py": LIGHTNING_MODEL,
        "ranks.py": RANKS_SCRIPT,
        "sum.py": TORCHRUN_SCRIPT,
    }
    write_files(tmp_path, files)
    output = output_of(site, tmp_path, "sbatch", "--wait", "-w", host.name, "job.sbatch")
    assert sorted(re.findall(r"lightning rank (\d) of 2 in SLURMEnvironment", output)) == ["0", "1"]
    assert sorted(re.findall(r"torchrun rank (\d) has 3", output)) == ["0", "1"]
