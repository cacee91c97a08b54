"""Carrying one SSH connection over WebSockets, between a borrower and the inside of their task.

Each end dials the server, which joins the two. Binary messages are the connection's bytes. A text message is a `News`.
The first message that a borrower gets is `ready` or `end`, and so is the first that a host sends.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal, Protocol
from urllib.parse import urlsplit

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from gputide.core.http import Unreachable, tls_context

BLOCK_BYTES = 256 * 1024
_OPEN_TIMEOUT_SECONDS = 15
_CLOSE_TIMEOUT_SECONDS = 1
_QUEUED_MESSAGES = 4
_COPYING_BYTES = 16 * 1024
_GATHER_SECONDS = 0.001


class News(msgspec.Struct, frozen=True):
    kind: Literal["ready", "notice", "end"]
    text: str = ""
    """A sentence for the borrower."""
    code: str = ""
    """For an `end`, the reason for programs."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def decode(text: str | bytes) -> "News":
        try:
            return msgspec.json.decode(text, type=News)
        except msgspec.DecodeError:
            return News("end", "The other end does not speak gputide's protocol.", "bad_message")


class Channel(Protocol):
    """One end of a stream of messages."""

    async def receive(self) -> bytes | str | None:
        """Return the next message, or None once the other end has gone."""

    async def send(self, message: bytes | str) -> None:
        """Wait until there is room for the message, so that a slow reader slows only its own sender."""

    async def close(self) -> None: ...


class DialledChannel:
    def __init__(self, websocket: ClientConnection) -> None:
        self._websocket = websocket

    async def receive(self) -> bytes | str | None:
        try:
            return await self._websocket.recv()
        except ConnectionClosed:
            return None

    async def send(self, message: bytes | str) -> None:
        try:
            await self._websocket.send(message)
        except ConnectionClosed:
            raise ConnectionError from None

    async def close(self) -> None:
        await self._websocket.close()


class SocketChannel:
    """A stream socket. It carries only bytes, so any text is handed to `on_news`."""

    def __init__(self, connected: socket.socket, on_news: Callable[[News], None] = lambda news: None) -> None:
        connected.setblocking(False)
        self._socket = connected
        self._on_news = on_news
        self._last_size = 0

    async def receive(self) -> bytes | None:
        # Every message costs the server the same, so a copy is left a moment to fill the next one. Typing never waits.
        if _COPYING_BYTES <= self._last_size < BLOCK_BYTES:
            await asyncio.sleep(_GATHER_SECONDS)
        try:
            data = await asyncio.get_running_loop().sock_recv(self._socket, BLOCK_BYTES)
        except OSError:
            return None
        self._last_size = len(data)
        return data or None

    async def send(self, message: bytes | str) -> None:
        if isinstance(message, str):
            self._on_news(News.decode(message))
        else:
            await asyncio.get_running_loop().sock_sendall(self._socket, message)

    async def close(self) -> None:
        self._socket.close()


async def dial(url: str, headers: Mapping[str, str], *, use_proxy: bool = True) -> DialledChannel:
    """Open a WebSocket at an address that begins with http:// or https://."""
    try:
        websocket = await connect(
            "ws" + url.removeprefix("http"),
            additional_headers=headers,
            ssl=tls_context(url) if url.startswith("https:") else None,
            proxy=True if use_proxy else None,
            compression=None,
            open_timeout=_OPEN_TIMEOUT_SECONDS,
            close_timeout=_CLOSE_TIMEOUT_SECONDS,
            max_queue=_QUEUED_MESSAGES,
            ping_timeout=None,  # Behind a reader that has stalled, the answer to a ping is late too.
        )
    except (OSError, WebSocketException) as error:
        server = urlsplit(url).netloc
        raise Unreachable(
            f"{server} cannot be reached with a WebSocket ({str(error) or 'it took too long'})."
        ) from None
    return DialledChannel(websocket)


async def receive_news(channel: Channel) -> News:
    message = await channel.receive()
    return News("end", "The connection was lost.", "lost") if message is None else News.decode(message)


async def join(first: Channel, second: Channel) -> None:
    """Pass messages both ways until either end has gone. The caller closes the channels."""
    await until_first_ends(copy(first, second), copy(second, first))


async def copy(source: Channel, target: Channel) -> None:
    with suppress(OSError):
        while (message := await source.receive()) is not None:
            await target.send(message)
            await asyncio.sleep(0)  # A stream that always has more must not keep the others waiting.


async def until_first_ends(*work: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
