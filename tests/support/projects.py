"""Writing small projects, and making their lock files with the real tools."""

import sys
from pathlib import Path

from gputide.agent.environment import task_python
from tests.support.deployment import clean_environment, run_command

UV = Path(sys.executable).with_name("uv")


def write_files(folder, texts_by_name):
    for name, text in texts_by_name.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def pyproject(*dependencies, more=""):
    head = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"'
    return f"{head}\ndependencies = {list(dependencies)}\n{more}"


def run_uv(folder, index, *arguments, **variables):
    """Run uv as the project's author would, with `index` in place of the public one."""
    env = clean_environment(
        UV_DEFAULT_INDEX=index.url, UV_NO_CACHE="1", UV_PYTHON=str(task_python.find()), UV_SYSTEM_CERTS="1", **variables
    )
    result = run_command([UV, *arguments], cwd=folder, env=env, timeout=None)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commit_repository(folder, texts_by_name):
    """Make a git repository that a plain file server can serve as `folder`."""
    source = folder.with_suffix(".source")
    write_files(source, texts_by_name)
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Begin"], ["clone", "--bare", ".", folder]):
        assert run_command(["git", *arguments], cwd=source).returncode == 0
    assert run_command(["git", "update-server-info"], cwd=folder).returncode == 0
