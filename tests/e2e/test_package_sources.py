"""Which index a task's packages come from, and which build of PyTorch it gets."""

from contextlib import closing

import pytest

from tests.support.index import PackageIndex
from tests.support.nvml import card

PRINT_TORCH = ["python", "-c", "import torch"]
PYPROJECT = """
[project]
name = "mine"
version = "1"
dependencies = ["torch", "six"]

[tool.uv.sources]
torch = {{ index = "own" }}

[[tool.uv.index]]
name = "own"
url = "{url}"
explicit = true
"""


def index_with_torch(folder, *versions):
    index = PackageIndex(folder)
    for version in versions:
        index.add_package("torch", version, f"print('torch {version}')")
    return closing(index)


@pytest.fixture
def owners_index(tmp_path):
    with index_with_torch(tmp_path / "owners", "2.10.0", "2.13.0") as index:
        yield index


@pytest.fixture
def borrowers_index(tmp_path):
    with index_with_torch(tmp_path / "borrowers", "2.12.0") as index:
        yield index


def test_a_plain_torch_suits_the_driver_and_another_driver_gets_another_environment(
    site, owners_index, project, driver
):
    driver.show(card("GPU-a"))
    env = driver.env | {"NVML_STUB_DRIVER": "550.54"}
    host = site.add_host("--package-index", owners_index.url, gpus=None, env=env)
    run = ["run", "--host", host.name, *PRINT_TORCH]

    (project / "requirements.txt").write_text("torch==2.13.0\n")
    refused = site.cli(*run, cwd=project)
    assert "For PyTorch, this host's driver and cards call for a release before 2.11" in refused.stderr

    (project / "requirements.txt").write_text("torch\n")
    output = site.says(*run, cwd=project)
    assert "PyTorch is 2.10.0, and this host's driver and cards call for" in output
    assert output.endswith("torch 2.10.0\n")

    host.agent.env["NVML_STUB_DRIVER"] = "580.65"
    host.agent.restart()
    assert site.says(*run, cwd=project).endswith("torch 2.13.0\n")


def test_a_named_build_is_fetched_from_pytorchs_index_through_the_owners_proxy(site, owners_index, project):
    # The owner's index stands in for a proxy that refuses, so nothing leaves this machine.
    env = {"HTTPS_PROXY": owners_index.url}
    host = site.add_host("--package-index", owners_index.url, "--torch-build", "cu126", env=env)
    (project / "requirements.txt").write_text("torch\n")
    refused = site.cli("run", "--host", host.name, *PRINT_TORCH, cwd=project)
    assert "/cu126/torch/" in refused.stdout
    assert any(request.endswith(":443") for request in owners_index.requests)


def test_an_index_that_a_requirements_file_names_is_not_overridden_by_the_owners(
    site, owners_index, borrowers_index, project
):
    # The host is unconfined, because a sandbox's network does not reach an index on this machine's loopback.
    host = site.add_host("--package-index", owners_index.url, "--unconfined")
    (project / "requirements.txt").write_text(f"--index-url {borrowers_index.url}\ntorch\n")
    assert site.says("run", "--host", host.name, "--network", *PRINT_TORCH, cwd=project).endswith("torch 2.12.0\n")
    assert owners_index.requests == []


def test_uvs_sources_are_followed_with_a_network_and_without_one_the_borrower_is_told(
    site, owners_index, borrowers_index, project
):
    host = site.add_host("--package-index", owners_index.url, "--unconfined")
    (project / "pyproject.toml").write_text(PYPROJECT.format(url=borrowers_index.url))
    without_network = site.says("run", "--host", host.name, *PRINT_TORCH, cwd=project)
    assert "The indexes in [tool.uv] need --network" in without_network
    assert "so the host's own index was used" in without_network
    assert borrowers_index.requests == []

    run = ["run", "--host", host.name, "--network", *PRINT_TORCH]
    assert site.says(*run, cwd=project).endswith("torch 2.12.0\n")
    assert "installed already" in site.says(*run, cwd=project)
