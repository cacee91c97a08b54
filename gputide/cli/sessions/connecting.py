"""Opening a session into a task, and showing what the server has to say during it."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from gputide.cli import terminal
from gputide.client import _login
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected, Unreachable, path_segment, server_address
from gputide.core.sessions import tunnels
from gputide.core.sessions.tunnels import Channel, News

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection

_CODES_THAT_MAY_PASS = ("lost", "no_answer", "unavailable", "host_offline")


class ConnectionLost(Unreachable):
    """A session has broken off. Its task may have ended, or may go on."""


class SessionEnded(GputideError):
    """The server has ended a session, and has said why."""


async def dial(task_id: str) -> Channel:
    login = _login.resolve_login(None, None)
    url = f"{server_address(login.url)}/api/v1/tasks/{path_segment(task_id)}/ssh/"
    return await tunnels.dial(url, {"Authorization": f"Bearer {login.token.strip()}"})


async def until_ready(channel: Channel, task_id: str) -> None:
    news = await tunnels.receive_news(channel)
    if news.kind == "ready":
        return
    if news.code == "not_found":
        raise Rejected(news.code, f"You have no task {shown(task_id)}. `gputide ls` lists yours.")
    if news.code in _CODES_THAT_MAY_PASS:
        raise Unreachable(news.text)
    raise Rejected(news.code, news.text)


def show_notice(news: News) -> None:
    """A terminal may be in raw mode, in which a line feed alone does not return to the first column."""
    line_end = "\r\n" if sys.stderr.isatty() else "\n"
    print(f"{line_end}[gputide: {terminal.printable(news.text)}]", end=line_end, file=sys.stderr, flush=True)


@asynccontextmanager
async def connected(task_id: str) -> AsyncIterator["SSHClientConnection"]:
    """Raise `ConnectionLost` if the connection breaks, and `SessionEnded` if the server ends it."""
    channel = await dial(task_id)
    end_texts = []

    def take_news(news: News) -> None:
        if news.kind == "end":
            end_texts.append(news.text)
        else:
            show_notice(news)

    try:
        # This takes a moment to load, and meanwhile the host starts its SSH server.
        from gputide.core.sessions import ssh

        await until_ready(channel, task_id)
        try:
            async with ssh.connected(channel, take_news) as connection:
                yield connection
        except BrokenPipeError:
            raise
        except ssh.ERRORS:
            if end_texts:
                raise SessionEnded(end_texts[0]) from None
            raise ConnectionLost("The connection to the task was lost.") from None
    finally:
        await channel.close()


def copy_standard_input(send: Callable[[bytes], Awaitable[None]]) -> None:
    """Hand each block of standard input to `send` in the running loop, and an empty one at its end.

    A thread reads it, because asyncio cannot wait for a file, or for anything on Windows.
    """
    loop = asyncio.get_running_loop()

    async def send_one(data: bytes) -> None:
        await send(data)

    def read() -> None:
        # Any error means that the session is over, which the main thread finds out for itself.
        with suppress(Exception), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as standard_input:
            while data := standard_input.read(tunnels.BLOCK_BYTES):
                asyncio.run_coroutine_threadsafe(send_one(data), loop).result()
        with suppress(Exception):
            asyncio.run_coroutine_threadsafe(send_one(b""), loop).result()

    threading.Thread(target=read, daemon=True).start()
