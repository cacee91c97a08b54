"""Conda projects, and Pythons that a host has to fetch. The real micromamba and uv fetch from the test's own server."""

import pytest

from gputide.agent.environment import task_python
from tests.support import needs
from tests.support.projects import write_files

ENVIRONMENT = """
name: lab
channels: [defaults]
dependencies:
  - _libgcc_mutex=0.1=main
  - tool=1.0=h12debd9_0
  - python
  - pip:
      - lib<2
variables:
  THREADS: 010
prefix: /home/ada/miniconda3/envs/lab
"""
BATCH_SCRIPT = """#!/bin/bash
#SBATCH --time=2
set -e
source ~/miniconda3/etc/profile.d/conda.sh
eval "$(conda shell.bash hook)"
conda activate lab
source activate lab
conda run -n lab tool
"""


def files_of_a_python():
    """Return a small stand-in for a build of Python, which is an environment around the host's own."""
    python = task_python.find()
    minor_version = next(iter(task_python.installed())).rpartition(".")[0]
    return {
        "bin/python": python,
        "pyvenv.cfg": f"home = {python.parent}\n",
        f"lib/python{minor_version}/site-packages/origin.py": "print('from conda')",
    }


@pytest.fixture
def conda_host(site, full_index):
    needs.program("micromamba")
    for version in ("1.0", "2.0"):
        files = {"bin/tool": f"#!/bin/sh\necho tool {version} $MODE", "etc/conda/activate.d/tool.sh": "export MODE=on"}
        full_index.add_conda_package("conda-forge", "tool", version, files)
    full_index.add_conda_package("conda-forge", "pip", "1", {"share/pip": ""})  # micromamba adds it to any Python.
    return site.add_host("--package-index", full_index.url, env={"MAMBA_CHANNEL_ALIAS": full_index.url})


def test_a_conda_project_gets_its_packages_its_pip_section_and_its_activation(
    site, run, output_of, conda_host, project, full_index
):
    full_index.add_conda_package("conda-forge", "python", "3.11.0", files_of_a_python())
    write_files(project, {"environment.yml": ENVIRONMENT, "job.sbatch": BATCH_SCRIPT})
    output = output_of(conda_host, "sh", "-c", "tool; echo $THREADS; python -c 'import origin, lib'")
    assert "conda-forge takes the place of Anaconda's own channel" in output
    assert output.endswith("tool 1.0 on\n010\nfrom conda\nlib 1.0\n")

    batch = site.cli("sbatch", "-W", "-w", conda_host.name, "job.sbatch", cwd=project)
    assert batch.returncode == 0, batch.stderr
    assert "tool 1.0 on\n" in batch.stderr
    assert "look at line" not in batch.stderr

    (project / "environment.yml").write_text("channels: [someones]\ndependencies: [tool]\n")
    assert "No suitable host allows the conda channel someones" in run(conda_host, "true").stderr


def test_a_python_that_the_host_lacks_comes_from_conda(output_of, conda_host, project, full_index):
    full_index.add_conda_package("conda-forge", "python", "3.8.20", files_of_a_python())
    write_files(project, {".python-version": "3.8\n", "requirements.txt": "lib\n"})
    assert output_of(conda_host, "python", "-c", "import origin, lib").endswith("from conda\nlib 2.0\n")


def test_a_python_that_no_host_can_get_is_refused_before_the_booking(site, run, output_of, project, full_index):
    host = site.add_host("--package-index", full_index.url, "--conda-channels", "")
    write_files(project, {".python-version": "3.99\n"})
    refused = run(host, "true")
    assert "No suitable host has Python 3.99 or can fetch it" in refused.stderr
    assert "Submitted" not in refused.stderr
    assert output_of(host, "--python", "any", "echo", "ran").endswith("ran\n")

    write_files(project, {".python-version": "", "environment.yml": "dependencies: [tool]\n"})
    assert "an owner has to install micromamba" in run(host, "true").stderr
