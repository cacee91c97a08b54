import subprocess

import pytest

from tests.support.deployment import GPUTIDE, clean_environment


@pytest.fixture
def run_gputide(tmp_path):
    """Return a function that runs the command in `tmp_path`, which is also its home, with extra variables."""

    def run(*arguments, **variables):
        home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "XDG_STATE_HOME": "", "XDG_DATA_HOME": ""}
        environment = clean_environment(**home, **variables)
        command = [*GPUTIDE, *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run
