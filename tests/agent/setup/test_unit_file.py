import pytest

from gputide.agent.setup import unit_file

ARGUMENTS = ["--hours=Mon-Fri 19:00-08:00; Sat", '--share=/data/100% "new" $HOME\\x', "--allow-network"]
COMMAND = ["/opt/python", "-m", "gputide", "agent", "run", *ARGUMENTS]


@pytest.fixture(autouse=True)
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(unit_file, "PATH", tmp_path / "unit")
    monkeypatch.setattr(unit_file, "VARIABLES_PATH", tmp_path / "variables")


def test_options_and_variables_are_read_back_as_they_were_given():
    variables = {"HTTPS_PROXY": 'http://me:a"b\\c@proxy'}
    unit_file.write(COMMAND, ["/usr/bin/install", "--mode=750"], variables)
    assert unit_file.arguments() == ARGUMENTS
    assert unit_file.option("--hours") == "Mon-Fri 19:00-08:00; Sat"
    assert unit_file.variables() == variables


def test_only_another_command_counts_as_a_change():
    assert unit_file.write(COMMAND, [], {}) is True
    assert unit_file.write(COMMAND, [], {"NO_PROXY": "lab"}) is False
    assert unit_file.write([*COMMAND, "--end-holds"], [], {}) is True


def test_where_no_service_is_installed_there_are_no_options():
    assert unit_file.arguments() == []
    assert unit_file.option("--state-dir") is None
