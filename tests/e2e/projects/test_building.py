"""Packages that have to be built: the project's own, and those that come only as source or from git."""

import secrets
from contextlib import closing

import pytest

from tests.support import needs
from tests.support.index import PackageIndex
from tests.support.projects import commit_repository, pyproject, write_files
from tests.support.waiting import until

OWN_PACKAGE = """
[project.scripts]
train = "mine.cli:main"
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
SETUP_SCRIPT = """
from setuptools import setup
needs = open("needs.list").read().split()
setup(name="mine", py_modules=["mine"], install_requires=needs, extras_require={"more": ["no-such-package"]})
"""


@pytest.fixture
def host(site, full_index):
    return site.add_host("--package-index", full_index.url)


def test_the_projects_own_package_is_editable_and_its_dependencies_stay_cached(output_of, host, project):
    files = {"pyproject.toml": pyproject("lib", more=OWN_PACKAGE), "src/mine/__init__.py": ""}
    write_files(project, files)
    for word in ("first", "second"):
        source = f"import importlib.metadata as m, lib\ndef main(): print({word!r}, m.version('mine'), __file__)"
        (project / "src/mine/cli.py").write_text(source)
        output = output_of(host, "train")
        assert f"\n{word} 1 " in output
        assert output.endswith("/src/mine/cli.py\n")
        assert "No files came back" in output
    assert "pyproject.toml is installed already" in output

    compiled = output_of(host, "sh", "-c", 'ls "$VIRTUAL_ENV"/lib/*/site-packages/__pycache__')
    assert "lib.cpython-" in compiled


def test_a_setup_script_says_what_is_installed_whichever_file_it_reads(output_of, host, project):
    write_files(project, {"setup.py": SETUP_SCRIPT, "mine.py": "import lib"})
    for version in ("1.0", "2.0"):
        (project / "needs.list").write_text(f"lib=={version}")
        assert output_of(host, "python", "-I", "-c", "import mine").endswith(f"lib {version}\n")


def test_a_project_whose_own_package_cannot_be_built_still_runs_and_is_told(output_of, host, project):
    write_files(project, {"setup.py": "import setuptools, missing_module"})
    output = output_of(host, "echo", "ran")
    assert "the project's own package could not be built" in output
    assert "No module named 'missing_module'" in output
    assert output.endswith("ran\n")


def test_a_source_package_is_built_with_no_network_and_without_the_indexs_password(
    site, output_of, project, tmp_path, build_tools
):
    needs.sandbox()
    with closing(PackageIndex(tmp_path / "private", password="hunter2")) as index:
        index.copy_packages_from(build_tools)
        setup_code = f"""
import os, socket
assert "hunter2" not in repr(os.environ)
assert os.environ["BUILD_FLAG"] == "on"
assert socket.socket().connect_ex(("127.0.0.1", {index.port})) != 0
"""
        index.add_source_package("parser", "4.9", setup_code)
        index.add_package("settings", "1.3", "import parser", requires=["parser==4.9.*"])
        host = site.add_host("--package-index", index.url.replace("//", "//owner:hunter2@"))
        (project / "requirements.txt").write_text("settings\n")
        assert output_of(host, "--env", "BUILD_FLAG=on", "python", "-c", "import settings").endswith("parser 4.9\n")


def test_a_private_repository_is_cloned_from_an_allowed_host_with_a_secret(
    site, run, output_of, host, project, full_index, tmp_path
):
    needs.sandbox()
    token = secrets.token_hex(8)
    with closing(PackageIndex(tmp_path / "forge", password=token)) as forge:
        files = {"setup.py": "import setuptools; setuptools.setup(name='tool')", "tool.py": "print('from git')"}
        commit_repository(forge.folder / "tool.git", files)
        (project / "requirements.txt").write_text(f"tool @ git+{forge.url}/tool.git\n")
        address = f"127.0.0.1:{forge.port}"

        refused = run(host, "true")
        assert f"takes packages from {address}, which no suitable host may reach" in refused.stderr
        assert "Submitted" not in refused.stderr
        assert forge.requests == []

        allowing = site.add_host("--package-index", full_index.url, "--allow-hosts", address)
        assert "Installing requirements.txt failed" in run(allowing, "true").stderr
        output = output_of(allowing, "--secret", f"GIT_TOKEN={token}", "python", "-c", "import tool")
        assert output.endswith("from git\n")
        allowing.until_idle()
        files_on_host = [path for path in allowing.state_dir.rglob("*") if path.is_file() and not path.is_symlink()]
        assert not any(token.encode() in path.read_bytes() for path in files_on_host)


def test_an_outage_of_the_index_is_the_hosts_fault_and_the_task_waits(site, host, project, full_index):
    (project / "requirements.txt").write_text("lib\n")
    full_index.is_down = True
    options = ["--detach", "--host", host.name, "--env", "UV_HTTP_RETRIES=0"]
    task_id = site.cli("run", *options, "python", "-c", "import lib", cwd=project).stdout.strip()
    until(lambda: "host_fault" in site.borrower.event_kinds(f"tasks/{task_id}"))
    full_index.is_down = False

    messages = [event["message"] for event in site.borrower.results(f"tasks/{task_id}/events/")]
    assert any("the host's package index does not answer (status 503)" in message for message in messages)
    assert site.borrower.final(task_id)["state"] == "completed"
