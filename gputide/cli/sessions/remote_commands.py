"""Running a command or a shell inside a task, joined to this process's own input and output."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING

from gputide.cli.sessions import connecting
from gputide.core.errors import GputideError
from gputide.core.sessions.tunnels import BLOCK_BYTES

if TYPE_CHECKING:
    from asyncssh import SSHClientProcess, SSHReader


def run(task_id: str, command: str | None, *, with_terminal: bool) -> int:
    """Return the exit code. With no command, it is a shell."""
    if with_terminal and sys.platform == "win32":
        raise GputideError("On Windows, get a terminal with `gputide ssh-config` and `ssh ID.gputide`.")
    return asyncio.run(_run(task_id, command, with_terminal=with_terminal))


async def _run(task_id: str, command: str | None, *, with_terminal: bool) -> int:
    async with connecting.connected(task_id) as connection:
        process: SSHClientProcess[bytes] = await connection.create_process(
            command,
            term_type=os.environ.get("TERM", "xterm") if with_terminal else None,
            term_size=tuple(shutil.get_terminal_size()),
            encoding=None,
        )

        async def send(data: bytes) -> None:
            if data:
                process.stdin.write(data)
                await process.stdin.drain()
            else:
                process.stdin.write_eof()

        with ExitStack() as stack:
            if with_terminal and sys.stdin.isatty():
                stack.enter_context(_as_the_remote_terminal(process))
            connecting.copy_standard_input(send)
            await asyncio.gather(_copy(process.stdout, sys.stdout.buffer), _copy(process.stderr, sys.stderr.buffer))
            await process.wait_closed()
        if process.returncode is None:
            if with_terminal:
                print(file=sys.stderr)  # The cursor is still behind the prompt.
            raise ConnectionError
        return process.returncode


async def _copy(source: "SSHReader[bytes]", target: IO[bytes]) -> None:
    while data := await source.read(BLOCK_BYTES):
        target.write(data)
        target.flush()


@contextmanager
def _as_the_remote_terminal(process: "SSHClientProcess[bytes]") -> Iterator[None]:
    """Pass every key on as it is typed, Ctrl-C included, and every change of the window's size."""
    import termios
    import tty

    loop = asyncio.get_running_loop()
    usual_settings = termios.tcgetattr(sys.stdin)
    loop.add_signal_handler(
        signal.SIGWINCH, lambda: process.change_terminal_size(*os.get_terminal_size(sys.stdin.fileno()))
    )
    tty.setraw(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, usual_settings)
        loop.remove_signal_handler(signal.SIGWINCH)
