"""A command that fails says why in one line."""

import socket

import pytest

from tests.support.nvml import StubDriver
from tests.support.servers import free_port


@pytest.fixture
def run_and_get_error(run_gputide):
    """Return a function that runs a command, checks that it fails with one line, and returns that line."""

    def run(*arguments, **variables):
        result = run_gputide(*arguments, **variables)
        assert result.returncode != 0, result.stderr
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr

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
def test_bad_input_is_named(run_and_get_error, arguments, cause):
    error = run_and_get_error(*arguments)
    assert cause in error


def test_a_bad_setting_is_named(run_and_get_error):
    error = run_and_get_error("server", GPUTIDE_HORIZON_DAYS="two")
    assert "GPUTIDE_HORIZON_DAYS" in error


def test_a_database_that_is_down_is_reported(run_and_get_error):
    database_url = f"postgresql://gputide@127.0.0.1:{free_port()}/gputide"
    error = run_and_get_error("server", GPUTIDE_DATABASE_URL=database_url)
    assert "database cannot be used" in error


def test_a_server_that_is_down_is_reported(run_and_get_error):
    error = run_and_get_error("ls", GPUTIDE_URL=f"http://127.0.0.1:{free_port()}", GPUTIDE_TOKEN="x")
    assert "cannot be reached" in error


def test_a_port_that_is_taken_is_reported(run_and_get_error):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        _, port = listener.getsockname()
        error = run_and_get_error("server", "--port", str(port))
    assert "already in use" in error


@pytest.fixture
def agent_arguments():
    return ["agent", "run", "--server", f"http://127.0.0.1:{free_port()}", "--token", "x"]


def test_an_agent_does_not_simulate_gpus_unless_told_to(run_and_get_error, agent_arguments, tmp_path):
    driver_without_gpus = StubDriver(tmp_path)
    error = run_and_get_error(*agent_arguments, **driver_without_gpus.env)
    assert "--simulate-gpus" in error


def test_an_agent_does_not_run_unconfined_unless_told_to(run_and_get_error, agent_arguments, tmp_path):
    path_without_bubblewrap = str(tmp_path)
    error = run_and_get_error(*agent_arguments, "--simulate-gpus", "1xT4", PATH=path_without_bubblewrap)
    assert "--unconfined" in error
