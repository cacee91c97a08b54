import socket
import subprocess

import click
import pytest

from gputide.cli import gputide
from tests.support.deployment import GPUTIDE, clean_environment
from tests.support.nvml import StubDriver
from tests.support.servers import free_port


def commands(group):
    for name in group.list_commands(None):
        yield (command := group.get_command(None, name))
        if isinstance(command, click.Group):
            yield from commands(command)


@pytest.mark.parametrize("command", list(commands(gputide)), ids=lambda command: command.name)
def test_every_command_has_an_example(command):
    assert "Example:" in command.help


@pytest.fixture
def error_of(tmp_path):
    def run(*arguments, **variables):
        home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "XDG_STATE_HOME": "", "XDG_DATA_HOME": ""}
        env = clean_environment(**home, **variables)
        done = subprocess.run([*GPUTIDE, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert (done.returncode != 0, len(done.stderr.splitlines())) == (True, 1), done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--time", "abc", "--", "true"], "'abc' is not a duration"),
        (["run", "--time", "1h", "--max-time", "2h", "true"], "not both"),
        (["run", "--env", "NOT_SET_ANYWHERE", "true"], "is not set here"),
        (["run"], "Give a command"),
        (["ls"], "not logged in"),
        (["login", "gpus.example.org"], "not a server's address"),
        (["lend", "lab", "Mon 7-8", "--tz", "UTC"], "not a time of day"),
        (["agent", "run"], "--server and --token are needed"),
        (["agent", "run", "--share", "/no/such/folder"], "does not exist"),
        (["worker"], "GPUTIDE_BROKER_URL"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(error_of, arguments, cause):
    assert cause in error_of(*arguments)


def test_bad_settings_get_one_line(error_of):
    assert "GPUTIDE_HORIZON_DAYS" in error_of("server", GPUTIDE_HORIZON_DAYS="two")
    closed = f"postgresql://gputide@127.0.0.1:{free_port()}/gputide"
    assert "database cannot be used" in error_of("server", GPUTIDE_DATABASE_URL=closed)


def test_a_server_that_is_down_or_a_port_that_is_taken_gets_one_line(error_of):
    assert "cannot be reached" in error_of("ls", GPUTIDE_URL=f"http://127.0.0.1:{free_port()}", GPUTIDE_TOKEN="x")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        assert "already in use" in error_of("server", "--port", str(taken.getsockname()[1]))


def test_an_agent_neither_simulates_nor_runs_unconfined_unless_told_to(error_of, tmp_path):
    join = ["agent", "run", "--server", f"http://127.0.0.1:{free_port()}", "--token", "x"]
    assert "--simulate-gpus" in error_of(*join, **StubDriver(tmp_path).env)
    assert "--unconfined" in error_of(*join, "--simulate-gpus", "1xT4", PATH=str(tmp_path))
