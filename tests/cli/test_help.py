"""What the commands' help offers."""

import click
import pytest

from gputide.cli import gputide
from gputide.cli.accounts.notices import NOTICE_KIND
from reservations.models import Notice


def all_commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield command
        if isinstance(command, click.Group):
            yield from all_commands(command)


@pytest.mark.parametrize("command", list(all_commands(gputide)), ids=lambda command: command.name)
def test_every_command_has_an_example(command):
    assert "Example:" in command.help


def test_the_command_line_knows_every_kind_of_notice():
    assert list(NOTICE_KIND.choices) == Notice.Kind.values
