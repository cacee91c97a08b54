from contextlib import closing

import pytest

from tests.support.index import PackageIndex


@pytest.fixture
def run(site, project):
    """A function that runs a task in the project's folder on one host, and returns the finished command."""
    return lambda host, *arguments, **options: site.cli("run", "--host", host.name, *arguments, cwd=project, **options)


@pytest.fixture
def output_of(run):
    """The same for a task that must succeed. It returns all that was printed, with the task's output last."""

    def run_and_check(host, *arguments):
        result = run(host, *arguments)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stderr + result.stdout

    return run_and_check


@pytest.fixture
def full_index(index, build_tools):
    """The owner's index, with the tools that build a package, and two releases of `lib`."""
    index.copy_packages_from(build_tools)
    for version in ("1.0", "2.0"):
        index.add_package("lib", version, f"print('lib {version}')")
    return index


@pytest.fixture
def authors_index(tmp_path, full_index):
    """The index that a project's author has locked against. It has the same files at another address."""
    with closing(PackageIndex(tmp_path / "authors")) as index:
        index.copy_packages_from(full_index)
        yield index
