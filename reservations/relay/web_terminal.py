"""The SSH client behind the page's terminal. The page gets only a terminal's bytes, never anything to run or render."""

import asyncio
from contextlib import suppress
from typing import Annotated

import msgspec
from asyncssh import SSHClientProcess

from gputide.core.sessions import ssh, tunnels
from gputide.core.sessions.tunnels import Channel
from reservations.relay.handshake import Ended

_BLOCK_BYTES = 32 * 1024
_MAX_UNDRAWN_BYTES = 128 * 1024
_USUAL_SIZE = (80, 24)

_Cells = Annotated[int, msgspec.Meta(ge=0, le=2000)]


class _FromPage(msgspec.Struct):
    columns: _Cells = 0
    rows: _Cells = 0
    drawn_bytes: int = 0


async def run(page: Channel, host: Channel) -> None:
    try:
        async with ssh.connected(host) as connection:
            shell: SSHClientProcess[bytes] = await connection.create_process(
                term_type="xterm-256color", term_size=_USUAL_SIZE, encoding=None
            )
            terminal = _Terminal(page, shell)
            await tunnels.until_first_ends(terminal.copy_to_page(), terminal.copy_from_page())
    except ssh.ERRORS:
        raise Ended("The connection to the task was lost.", "lost") from None
    raise Ended("The shell has ended.", "exited")


class _Terminal:
    def __init__(self, page: Channel, shell: SSHClientProcess[bytes]) -> None:
        self._page = page
        self._shell = shell
        self._undrawn_bytes = 0
        self._has_drawn = asyncio.Event()

    async def copy_to_page(self) -> None:
        while data := await self._shell.stdout.read(_BLOCK_BYTES):
            self._undrawn_bytes += len(data)
            await self._page.send(data)
            while self._undrawn_bytes > _MAX_UNDRAWN_BYTES:
                self._has_drawn.clear()
                await self._has_drawn.wait()

    async def copy_from_page(self) -> None:
        while (message := await self._page.receive()) is not None:
            if isinstance(message, bytes):
                self._shell.stdin.write(message)
                await self._shell.stdin.drain()
                continue
            with suppress(msgspec.DecodeError):
                self._obey(msgspec.json.decode(message, type=_FromPage))

    def _obey(self, message: _FromPage) -> None:
        if message.columns and message.rows:
            self._shell.change_terminal_size(message.columns, message.rows)
        self._undrawn_bytes -= message.drawn_bytes
        self._has_drawn.set()
