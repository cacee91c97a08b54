"""Lock files, which the real tools write in these tests."""

import pytest

from tests.support import needs
from tests.support.projects import pyproject, run_uv, write_files

IMPORT_LIB = ["python", "-c", "import lib"]
BUILD_SYSTEM = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
POETRY_TABLES = """
[tool.poetry]
package-mode = false

[tool.poetry.dependencies]
python = "^3.10"
lib = "{constraint}"

[tool.poetry.group.dev.dependencies]
six = "*"

[[tool.poetry.source]]
name = "lab"
url = "{url}"
"""


@pytest.fixture
def host(site, full_index):
    return site.add_host("--package-index", full_index.url)


def test_uvs_pins_come_from_the_owners_index_and_their_hashes_are_checked(
    run, output_of, host, project, full_index, authors_index
):
    write_files(project, {"pyproject.toml": pyproject("lib"), "requirements.txt": "lib\n"})
    run_uv(project, authors_index, "lock", "--upgrade-package", "lib==1.0")
    authors_index.requests.clear()
    output = output_of(host, *IMPORT_LIB)
    assert output.endswith("lib 1.0\n")
    assert "The host installs Python >=3.10 and uv.lock" in output
    assert "uv.lock counts before requirements.txt" in output
    assert authors_index.requests == []

    assert "uv.lock is installed already" in output_of(host, *IMPORT_LIB)
    assert output_of(host, "--install-from", "requirements.txt", *IMPORT_LIB).endswith("lib 2.0\n")

    write_files(project, {"pyproject.toml": pyproject("lib", "six")})
    output = output_of(host, "python", "-c", "import six, lib")
    assert "uv.lock is out of date, so six is installed besides" in output
    assert output.endswith("lib 1.0\n")

    needs.sandbox()  # An unconfined host would go on to the author's index.
    full_index.add_package("lib", "1.0", "print('something else')")
    write_files(project, {"pyproject.toml": pyproject("lib", "six>1")})
    assert "Hash mismatch" in run(host, *IMPORT_LIB).stdout


def test_uv_run_gets_its_extras_its_groups_and_the_members_of_its_workspace(output_of, host, project, authors_index):
    tables = """
[project.optional-dependencies]
more = ["lib<2"]
[dependency-groups]
dev = ["six"]
[tool.uv.workspace]
members = ["helper"]
[tool.uv.sources]
helper = { workspace = true }
"""
    files = {
        "pyproject.toml": pyproject("helper", more=tables),
        "helper/pyproject.toml": f'[project]\nname = "helper"\nversion = "1"\n{BUILD_SYSTEM}',
        "helper/src/helping.py": "",
        "train.py": "import sys, helping, six, lib; print(sys.argv[1:])",
        ".env.local": "WORD='from a file'",
    }
    write_files(project, files)
    run_uv(project, authors_index, "lock")
    output = output_of(host, "uv", "run", "--frozen", "--extra", "more", "train.py", "--extra", "x")
    assert output.endswith("lib 1.0\n['--extra', 'x']\n")

    script = "uv sync && uv run --env-file=.env.local -m helping && uv run --env-file .env.local printenv WORD"
    assert output_of(host, "--install-from", "uv.lock[more]", "sh", "-c", script).endswith("from a file\n")


def test_pylock_and_a_scripts_own_list_are_honoured(output_of, host, project, authors_index):
    (project / "wanted.txt").write_text("lib<2\n")
    run_uv(project, authors_index, "pip", "compile", "wanted.txt", "--output-file", "pylock.toml")
    authors_index.requests.clear()
    assert output_of(host, *IMPORT_LIB).endswith("lib 1.0\n")
    assert authors_index.requests == []

    (project / "train.py").write_text('# /// script\n# dependencies = ["lib"]\n# ///\nimport lib\n')
    assert output_of(host, "uv", "run", "train.py").endswith("lib 2.0\n")
    run_uv(project, authors_index, "lock", "--script", "train.py", "--upgrade-package", "lib==1.0")
    assert output_of(host, "python", "train.py").endswith("lib 1.0\n")


def test_poetrys_tables_and_its_lock_file_are_honoured(output_of, host, project, full_index):
    needs.sandbox()  # The test is slow, and isolation makes no difference to it.

    def write_tables(constraint):
        (project / "pyproject.toml").write_text(POETRY_TABLES.format(constraint=constraint, url=full_index.url))

    write_tables("^1.0")
    assert output_of(host, "poetry", "run", *IMPORT_LIB).endswith("lib 1.0\n")

    full_index.download_for_tasks("poetry", "poetry-plugin-export")
    poetry_settings = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_CACHE_DIR": str(project.parent / "poetry")}
    run_uv(project, full_index, "tool", "run", "poetry", "lock", **poetry_settings)
    full_index.add_package("lib", "1.5", "print('lib 1.5')")
    output = output_of(host, "python", "-c", "import six, lib")
    assert "installed poetry.lock" in output
    assert output.endswith("lib 1.0\n")

    write_tables("^2.0")
    output = output_of(host, *IMPORT_LIB)
    assert "poetry.lock is passed over, because pyproject.toml has changed" in output
    assert output.endswith("lib 2.0\n")
