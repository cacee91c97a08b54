"""Which file counts, which Python is asked for, and what the borrower is told."""

import pytest

from gputide.core.errors import InputError
from gputide.core.projects import versions
from tests.core.projects.helpers import read_project
from tests.support.projects import pyproject

UV_LOCK = """
[[package]]
name = "mine"
source = { virtual = "." }
dependencies = [{ name = "six" }]
[package.dev-dependencies]
dev = [{ name = "linter" }]
[[package]]
name = "six"
version = "1.15.0"
source = { registry = "https://mirror.example.org/simple" }
[[package]]
name = "linter"
version = "1"
source = { git = "https://example.org/linter#abc" }
"""
FILES_IN_ORDER = {
    "train.py": '#!/usr/bin/env python\n# /// script\n# dependencies = [\n#   "six",\n# ]\n# ///\n',
    "uv.lock": UV_LOCK,
    "poetry.lock": "",
    "pylock.toml": "[[packages]]\nname = 'six'\nversion = '1'",
    "requirements.txt": "six",
    "pyproject.toml": pyproject("six"),
    "environment.yml": "dependencies: [six]",
    "setup.py": "import setuptools",
}
SOME_PYTHONS = ["3.9.2", "3.10.4", "3.11.2", "3.12.1"]


@pytest.mark.parametrize("position", range(len(FILES_IN_ORDER)))
def test_the_first_file_in_the_documented_order_counts(tmp_path, position):
    files = dict(list(FILES_IN_ORDER.items())[position:])
    project = read_project(tmp_path, files, command=["python", "-u", "-X", "dev", "./train.py"])
    assert project.requirements.file_name == next(iter(files))


def test_the_borrower_hears_of_the_files_that_do_not_count_and_can_choose_one(tmp_path):
    files = {"requirements.txt": "six", "environment.yml": "dependencies: [six]", "Pipfile": "", "uv.lock": UV_LOCK}
    notes = " ".join(read_project(tmp_path, files, left_out=["uv.lock"]).notes)
    assert "requirements.txt counts before environment.yml" in notes
    assert "uv.lock is not honoured, because an ignore rule leaves it out" in notes
    assert "Pipfile is not read" in notes
    assert read_project(tmp_path, files, install_from="environment.yml").conda.specs == ("six",)
    with pytest.raises(InputError, match="not a file in the task's folder"):
        read_project(tmp_path, files, install_from="other.txt")


@pytest.mark.parametrize(
    "files", [{"pyproject.toml": "[tool.ruff]"}, {"requirements.txt": "# none"}, {"setup.py": "download_data()"}]
)
def test_these_declare_nothing(tmp_path, files):
    assert not read_project(tmp_path, files).declares_anything


def test_a_development_group_that_needs_another_host_is_left_out_unless_it_is_asked_for(tmp_path):
    files = {"pyproject.toml": pyproject("six"), "uv.lock": UV_LOCK}
    project = read_project(tmp_path, files)
    assert project.needs.hosts == ()
    assert "The group dev is left out" in project.notes[0]
    assert read_project(tmp_path, files, command=["uv", "run", "--group", "dev", "x"]).needs.hosts == ("example.org",)


def test_the_options_of_uv_run_are_read_up_to_its_command(tmp_path):
    command = [
        "uv",
        "run",
        "-q",
        "--with",
        "rich>=1,<99,tqdm[a,b]",
        "-p",
        "3.12",
        "--package=x",
        "run.py",
        "--with",
        "y",
    ]
    project = read_project(tmp_path, {"requirements.txt": "six"}, command=command)
    assert project.requirements.lines == ("six", "rich>=1,<99", "tqdm[a,b]")
    assert project.python == "==3.12.*"
    assert project.notes == ("These options of `uv run` are passed over: --package.",)


def test_a_pylock_gives_pins_and_hashes_for_its_default_groups_and_no_address(tmp_path):
    lock = """
default-groups = ["default"]
[[packages]]
name = "six"
version = "1.15.0"
marker = '"default" in dependency_groups'
wheels = [{ url = "https://files.example.org/six.whl", hashes = { sha256 = "ab" } }]
[[packages]]
name = "pytest"
version = "8"
marker = '"test" in dependency_groups'
"""
    project = read_project(tmp_path, {"pylock.toml": lock})
    six, pytest_line = project.requirements.lines
    assert six == "six==1.15.0 ; python_version >= '3' --hash=sha256:ab"
    assert pytest_line == "pytest==8 ; python_version < '3'"
    assert project.needs.hosts == ()


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({".python-version": "3.12\r\n"}, ["3.12.1"]),
        ({".python-version": "# ours\n3.10.13 3.9.1"}, ["3.10.4"]),
        ({".python-version": "cpython-3.11.9-linux-x86_64-gnu".encode("utf-16")}, ["3.11.2"]),
        ({"pyproject.toml": "[project]\nrequires-python = '==3.10.12'"}, ["3.10.4"]),
        ({"setup.py": "from setuptools import *; setup(name='a', python_requires='>=3.12')"}, ["3.12.1"]),
        ({".python-version": "my-env"}, SOME_PYTHONS),
        ({".python-version": "3.9", "pyproject.toml": pyproject()}, SOME_PYTHONS[1:]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.11'"}, ["3.11.2", "3.12.1"]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~2.7 || ~3.10'"}, ["3.10.4"]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '>=3.10 <3.12'"}, ["3.10.4", "3.11.2"]),
        ({"setup.py": "import setuptools\nsetuptools.setup(\n  python_requires='>=3.11.*',\n)"}, ["3.11.2", "3.12.1"]),
    ],
)
def test_each_way_to_ask_for_a_python_is_read(tmp_path, files, allowed):
    assert versions.satisfying(read_project(tmp_path, files).python, SOME_PYTHONS) == allowed


def test_a_python_that_the_lock_file_does_not_allow_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"uv.lock holds only for Python >=3.10, so Python 3.9 cannot be used"):
        read_project(tmp_path, {"uv.lock": UV_LOCK, "pyproject.toml": pyproject("six")}, python="3.9")


def test_a_conda_export_from_anacondas_channel_keeps_its_versions_and_the_builds_that_choose_a_gpu(tmp_path):
    text = """
channels: [https://mirror.example.org/cloud/pytorch/, defaults]
dependencies:
  - _libgcc_mutex=0.1=main
  - python=3.10=h955ad1f_1
  - pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0
  - nvidia/label/cuda-11.8.0::cuda-nvcc
  - pip: ["-r file:more.txt"]
"""
    project = read_project(tmp_path, {"environment.yaml": text, "more.txt": "six", ".python-version": "3.12"})
    assert project.conda.channels == ("pytorch", "conda-forge", "nvidia/label/cuda-11.8.0")
    assert project.conda.specs == (
        "python=3.10",
        "pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0",
        "nvidia/label/cuda-11.8.0::cuda-nvcc",
    )
    assert project.requirements.lines == ("six",)
    assert project.python == ""


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[tool.black"},
        {"pyproject.toml": "[project]\nrequires-python = 'new'"},
        {"setup.py": "from setuptools import *; setup(python_requires='>={}'.format(V))"},
    ],
)
def test_a_mistake_in_another_file_does_not_stop_a_list_of_requirements(tmp_path, files):
    project = read_project(tmp_path, files | {"requirements.txt": "six"})
    assert project.requirements.lines == ("six",)
    assert any("passed over" in note for note in project.notes)


def test_an_extra_that_cannot_be_used_is_named_and_a_chosen_file_is_for_no_older_agent(tmp_path):
    project = read_project(tmp_path, {"requirements.txt": "six"}, install_from="requirements.txt[gpu]")
    assert "The extras that you name are passed over" in project.notes[0]
    assert not read_project(tmp_path, {"requirements.txt": "six"}, install_from="requirements.txt").needs.is_plain
