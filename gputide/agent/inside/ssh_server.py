"""An SSH server for the task's own user. The task's launcher starts it when the first session is wanted.

It listens nowhere. Each line on its standard input asks it to connect to the agent's socket, and to serve one SSH
connection there. It asks for no password, since the gputide server has checked whose session that is.
"""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import asyncssh

from gputide.agent.inside import commands
from gputide.agent.inside.activity import Activity

# The bytes travel inside TLS already, so the cipher that costs least will do.
_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "chacha20-poly1305@openssh.com", "aes128-ctr"]


class _Rules(asyncssh.SSHServer):
    def __init__(self, *, allows_reverse_forwarding: bool) -> None:
        self._allows_reverse_forwarding = allows_reverse_forwarding

    def begin_auth(self, username: str) -> bool:
        return False

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        """The connection is made from inside, so it reaches no more than the task does."""
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return self._allows_reverse_forwarding and listen_host in ("localhost", "127.0.0.1", "::1")


class _Files(asyncssh.SFTPServer):
    def exit(self) -> None:
        """Without an exit code, OpenSSH's scp takes a complete copy for a failed one."""
        self.channel.exit(0)


def main() -> None:
    socket_path, activity_file, network = sys.argv[1:]
    # Python's own handler would make this process seem to be waiting for a task's warning signal.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(socket_path, Activity(Path(activity_file)), has_whole_network=network == "whole"))


async def _serve(socket_path: str, activity: Activity, *, has_whole_network: bool) -> None:
    options = asyncssh.SSHServerConnectionOptions(
        config=None,
        server_factory=lambda: _Rules(allows_reverse_forwarding=has_whole_network),
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        process_factory=lambda process: commands.run(process, activity),
        sftp_factory=_Files,
        allow_scp=True,
        encoding=None,
        line_editor=False,
        agent_forwarding=False,
        gss_host=None,
        encryption_algs=_CIPHERS,
        compression_algs=["none"],
    )
    requests = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    async with asyncio.TaskGroup() as group:
        group.create_task(activity.watch_processor())
        while True:  # The launcher has taken the line that asked for the first connection.
            group.create_task(_serve_one_connection(socket_path, options, activity))
            await requests.readline()


async def _serve_one_connection(
    socket_path: str, options: asyncssh.SSHServerConnectionOptions, activity: Activity
) -> None:
    with suppress(OSError, asyncssh.Error), socket.socket(socket.AF_UNIX) as to_agent:
        to_agent.connect(socket_path)  # This fails if the agent only wanted this server to be running.
        activity.record()
        connection = await asyncssh.run_server(to_agent, options=options)
        await connection.wait_closed()
