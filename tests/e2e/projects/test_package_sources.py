"""Which index a task's packages come from, and which build of PyTorch it gets."""

from contextlib import closing

import pytest

from tests.support import needs
from tests.support.index import PackageIndex
from tests.support.nvml import card
from tests.support.projects import pyproject, run_uv
from tests.support.stand_in_site import StandInForAnySite
from tests.support.waiting import until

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
    task_id = site.cli("run", "--detach", "--host", host.name, *PRINT_TORCH, cwd=project).stdout.strip()
    until(lambda: "host_fault" in site.borrower.event_kinds(f"tasks/{task_id}"))
    site.borrower.cancel(task_id)
    assert any(request.endswith(":443") for request in owners_index.requests)


def test_an_index_that_a_requirements_file_names_is_used_where_it_is_allowed_and_refused_elsewhere(
    site, run, output_of, owners_index, borrowers_index, project
):
    needs.sandbox()
    (project / "requirements.txt").write_text(f"--index-url {borrowers_index.url}\ntorch\n")
    closed = site.add_host("--package-index", owners_index.url)
    assert f"--allow-hosts 127.0.0.1:{borrowers_index.port}" in run(closed, *PRINT_TORCH).stderr

    allowing = site.add_host("--package-index", owners_index.url, "--allow-hosts", f"127.0.0.1:{borrowers_index.port}")
    assert output_of(allowing, *PRINT_TORCH).endswith("torch 2.12.0\n")
    assert owners_index.requests == []


def test_uvs_sources_are_followed_where_they_are_allowed_and_elsewhere_the_borrower_is_told(
    site, output_of, owners_index, borrowers_index, project
):
    needs.sandbox()
    (project / "pyproject.toml").write_text(PYPROJECT.format(url=borrowers_index.url))
    output = output_of(site.add_host("--package-index", owners_index.url), *PRINT_TORCH)
    assert "The project's indexes are used where the host's owner allows them" in output
    assert f"the host's own index takes the place of 127.0.0.1:{borrowers_index.port}" in output
    assert output.endswith("torch 2.13.0\n")
    assert borrowers_index.requests == []

    allowing = site.add_host("--package-index", owners_index.url, "--allow-hosts", f"127.0.0.1:{borrowers_index.port}")
    assert output_of(allowing, *PRINT_TORCH).endswith("torch 2.12.0\n")


def test_pytorchs_index_is_reached_at_uvs_own_address_and_the_rest_is_built_in_the_sandbox(
    site, output_of, project, full_index, tmp_path
):
    needs.sandbox()
    full_index.add_package("torch", "2.13.0", "print('torch 2.13.0')")
    full_index.add_source_package("parser", "4.9")
    with closing(StandInForAnySite(tmp_path / "site")) as stand_in:
        with closing(PackageIndex(stand_in.folder / "whl/cu126")) as builds:
            builds.add_package("torch", "2.13.0+cu126", "print('torch 2.13.0+cu126')")
        env = {"HTTPS_PROXY": stand_in.url, "SSL_CERT_FILE": str(stand_in.authority_file)}
        host = site.add_host("--package-index", full_index.url, "--torch-build", "cu126", env=env)
        command = ["python", "-c", "import parser, torch"]

        lines = "--extra-index-url https://pytorch.example.org/whl/cu126\ntorch==2.13.0+cu126\nparser\n"
        (project / "requirements.txt").write_text(lines)
        assert output_of(host, *command).endswith("parser 4.9\ntorch 2.13.0+cu126\n")

        # Python runs a .pth file whenever it starts, and this one tries the host's own network.
        call_home = f"import os; os.system('curl --silent {full_index.url}/escaped')"
        full_index.add_package("sly", "1", "", more_files={"sly.pth": call_home})
        (project / "requirements.txt").write_text("torch\nsly\n")
        assert "torch.cpython" in output_of(host, "sh", "-c", 'ls "$VIRTUAL_ENV"/lib/*/site-packages/__pycache__')
        assert "/escaped" not in full_index.requests

        (project / "pyproject.toml").write_text(pyproject("torch", "parser"))
        run_uv(project, full_index, "lock")
        output = output_of(host, *command)
        assert "installed uv.lock" in output
        assert output.endswith("parser 4.9\ntorch 2.13.0+cu126\n")
    assert "pytorch.example.org" not in stand_in.asked_hosts
