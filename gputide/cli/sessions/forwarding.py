"""`gputide forward` and `gputide jupyter`, which make a task's port reachable on this machine's loopback."""

import asyncio
import os
import re
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import click
from asyncssh import ChannelOpenError, SSHClientConnection

from gputide.cli.borrowers.task_lookup import find_task, task_argument
from gputide.cli.connection import connect
from gputide.cli.sessions import connecting, interactive_tasks
from gputide.cli.terminal import Parsed, say, warn, when
from gputide.client import Client
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.http import Rejected, Unreachable
from gputide.core.sessions import ssh, tunnels

_MAX_PORT = 65535
_RETRY_SECONDS = 1
_START_POLL_SECONDS = 0.2
_JUPYTER_PORT = 8888
_JUPYTER_COMMAND = ["jupyter", "lab", "--no-browser", "--ip=127.0.0.1", f"--port={_JUPYTER_PORT}"]


class Ports(NamedTuple):
    local: int
    remote: int


def _parse_ports(text: str) -> Ports:
    match = re.fullmatch(r"(?:(?P<local>\d{1,5}):)?(?P<remote>\d{1,5})", text)
    ports = Ports(int(match["local"] or match["remote"]), int(match["remote"])) if match else None
    if ports is None or not 1 <= min(ports) <= max(ports) <= _MAX_PORT:
        raise InputError(f"{shown(text)} is not a port. Write it like 6006, or 16006:6006 to use another port here.")
    return ports


@click.command()
@task_argument
@click.argument("ports", metavar="[LOCAL:]PORT", type=Parsed("port", _parse_ports))
def forward(task_id: str, ports: Ports) -> None:
    """Make a port of a running task reachable on localhost.

    This goes on until you interrupt it or the task ends. It connects again by itself, also to the task's next attempt.

    \b
    Example:
      gputide forward 7kq2m9xw4t 6006
    """
    client = connect()
    task = find_task(client, task_id)
    if task["final"]:
        raise GputideError(f"The task has already ended: {task['state']}.")
    try:
        listener = socket.create_server(("127.0.0.1", ports.local))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise GputideError(
            f"Port {ports.local} cannot be used here: {cause}. Choose another, as in 16006:6006."
        ) from None

    async def announce(connection: SSHClientConnection) -> None:
        say(f"The task's port {ports.remote} is at http://localhost:{ports.local}. Ctrl-C ends that.")

    with listener:
        _keep_forwarding(client, task["id"], listener, ports.remote, on_connected=announce)
    say("The task has ended.")


@click.command()
@interactive_tasks.booking_options
def jupyter(**options: Any) -> None:
    """Book JupyterLab on the current folder, and print its address.

    It runs for an hour, in the project's environment. Ctrl-C ends the task, and brings its changed files home.

    \b
    Example:
      gputide jupyter --gpu-memory 24G --time 3h
    """
    token = secrets.token_hex(16)
    body = interactive_tasks.build_body("jupyter", options)
    body["secrets"] = body.get("secrets", {}) | {"JUPYTER_TOKEN": token}
    brings_its_own = "image" in body or not body["install"]
    body["command"] = _JUPYTER_COMMAND if brings_its_own else ["uv", "run", "--with", "jupyterlab", *_JUPYTER_COMMAND]
    client = connect()
    with interactive_tasks.booked(client, body, options) as task, _listen_for_jupyter() as listener:

        async def announce(connection: SSHClientConnection) -> None:
            await _until_listening(connection, _JUPYTER_PORT)
            say(f"JupyterLab runs until {when(task['reserved_until'])}. Ctrl-C ends it, and brings its files home.")
            click.echo(f"http://127.0.0.1:{listener.getsockname()[1]}/lab?token={token}")

        with suppress(KeyboardInterrupt):
            _keep_forwarding(client, task["id"], listener, _JUPYTER_PORT, on_connected=announce)
            if client.task(task)["state"] == "failed":
                raise GputideError(f"JupyterLab has failed. `gputide logs {task['id']}` says why.")


def _listen_for_jupyter() -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _JUPYTER_PORT))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _keep_forwarding(
    client: Client,
    task_id: str,
    listener: socket.socket,
    remote_port: int,
    *,
    on_connected: Callable[[SSHClientConnection], Awaitable[None]],
) -> None:
    """Return once the task has ended. The listener stays open in between, so no other program can take its port."""
    last_problem = ""

    async def forward_until_lost() -> None:
        nonlocal last_problem
        async with connecting.connected(task_id) as connection:
            last_problem = ""
            await on_connected(connection)
            await tunnels.until_first_ends(connection.wait_closed(), _accept(listener, connection, remote_port))
            raise ConnectionError

    while True:
        try:
            task = interactive_tasks.wait_until_running(client, task_id)
            if task["final"]:
                return
            if task["state"] == "running":
                asyncio.run(forward_until_lost())
        except (Unreachable, Rejected, connecting.SessionEnded) as problem:
            if isinstance(problem, Rejected) and problem.code != "not_running":
                raise
            if str(problem) != last_problem:
                last_problem = str(problem)
                warn(f"{problem} Trying again.")
        time.sleep(_RETRY_SECONDS)


async def _accept(listener: socket.socket, connection: SSHClientConnection, remote_port: int) -> None:
    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            remote_reader, remote_writer = await connection.open_connection("localhost", remote_port)
            with closing(remote_writer):
                await asyncio.gather(_copy(reader, remote_writer), _copy(remote_reader, writer))
        except ChannelOpenError:
            warn(f"Nothing answers on port {remote_port} in the task.")
        except (*ssh.ERRORS, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    # Closing the server closes its socket, so it is given a copy.
    server = await asyncio.start_server(carry, sock=listener.dup())
    with closing(server):
        await asyncio.Event().wait()


async def _copy(reader: Any, writer: Any) -> None:
    while data := await reader.read(tunnels.BLOCK_BYTES):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def _until_listening(connection: SSHClientConnection, port: int) -> None:
    while not connection.is_closed():
        try:
            _, writer = await connection.open_connection("localhost", port)
        except ChannelOpenError:
            await asyncio.sleep(_START_POLL_SECONDS)
        else:
            writer.close()
            return
    raise ConnectionError
