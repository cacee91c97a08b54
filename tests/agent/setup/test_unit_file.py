"""Writing the service's unit, and reading its options back."""

import pytest

from gputide.agent.setup import unit_file

ARGUMENTS = ["--hours=Mon-Fri 19:00-08:00; Sat", '--shared_folders=/data/100% "new" $HOME\\x', "--allow-network"]
COMMAND = ["/opt/python", "-m", "gputide", "agent", "run", *ARGUMENTS]


@pytest.fixture(autouse=True)
def temporary_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(unit_file, "PATH", tmp_path / "unit")
    monkeypatch.setattr(unit_file, "VARIABLES_PATH", tmp_path / "variables")


def test_options_and_variables_are_read_back_as_they_were_given():
    variables = {"HTTPS_PROXY": 'http://me:a"b\\c@proxy'}
    unit_file.write(COMMAND, ["/usr/bin/install", "--mode=750"], variables)
    assert unit_file.read_arguments() == ARGUMENTS
    assert unit_file.read_option("--hours") == "Mon-Fri 19:00-08:00; Sat"
    assert unit_file.read_variables() == variables


def test_only_another_command_counts_as_a_change():
    first_write_changes = unit_file.write(COMMAND, before_start=[], variables={})
    assert first_write_changes is True
    new_variable_changes = unit_file.write(COMMAND, before_start=[], variables={"NO_PROXY": "lab"})
    assert new_variable_changes is False
    new_option_changes = unit_file.write([*COMMAND, "--end-holds"], before_start=[], variables={})
    assert new_option_changes is True


def test_where_no_service_is_installed_there_are_no_options():
    assert unit_file.read_arguments() == []
    assert unit_file.read_option("--state-dir") is None
