"""`gputide ssh-config`, with which OpenSSH and the programs that are built on it get into a task."""

import asyncio
import shlex
import sys

import click

from gputide.cli.sessions import connecting
from gputide.core.errors import GputideError
from gputide.core.sessions import tunnels
from gputide.core.sessions.tunnels import News

_SUFFIX = ".gputide"
# Each task makes a key of its own, so there is none to remember. The gputide server vouches for the task instead.
_CONFIG = """\
# Keep this above any "Host *", since ssh takes the first value that it finds for a setting.
Host *{suffix}
    ProxyCommand {program} ssh-proxy %h
    User task
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
    PubkeyAuthentication no
    PasswordAuthentication no
    KbdInteractiveAuthentication no
    IdentityAgent none
    ForwardAgent no
    ForwardX11 no
    ServerAliveInterval 30"""


@click.command("ssh-config")
def ssh_config() -> None:
    """Print the settings with which ssh, scp, rsync and VS Code reach ID.gputide.

    Put them at the top of ~/.ssh/config, so that no setting for other hosts gives a task your keys or your screen.

    \b
    Example:
      gputide ssh-config
      ssh 7kq2m9xw4t.gputide
    """
    # The whole path is written out, because an editor that starts ssh may have another PATH than this shell.
    python = f'"{sys.executable}"' if sys.platform == "win32" else shlex.quote(sys.executable)
    click.echo(_CONFIG.format(suffix=_SUFFIX, program=f"{python} -P -m gputide".replace("%", "%%")))


@click.command("ssh-proxy", hidden=True)
@click.argument("host")
def ssh_proxy(host: str) -> None:
    """Carry an SSH connection between this command's input and output and a task. `ssh-config` has ssh call it.

    \b
    Example:
      ssh -o ProxyCommand='gputide ssh-proxy %h' 7kq2m9xw4t.gputide
    """
    asyncio.run(_carry(host.removesuffix(_SUFFIX)))


async def _carry(task_id: str) -> None:
    channel = await connecting.dial(task_id)

    async def send(data: bytes) -> None:
        await (channel.send(data) if data else channel.close())

    try:
        await connecting.until_ready(channel, task_id)
        connecting.copy_standard_input(send)
        await _copy_to_standard_output(channel)
    finally:
        await channel.close()


async def _copy_to_standard_output(channel: tunnels.Channel) -> None:
    while (message := await channel.receive()) is not None:
        if isinstance(message, bytes):
            sys.stdout.buffer.write(message)
            sys.stdout.buffer.flush()
            continue
        news = News.decode(message)
        if news.kind == "end":
            raise GputideError(news.text)
        connecting.show_notice(news)
