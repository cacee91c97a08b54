"""Running a session's shell or command, with a terminal if the client has asked for one."""

import asyncio
import fcntl
import os
import shutil
import signal
import subprocess
import termios
from contextlib import suppress

import asyncssh

from gputide.agent.inside.activity import Activity

_BLOCK_BYTES = 256 * 1024
# A detached process may keep a terminal open after the shell has ended. What is in the terminal by then is still sent.
_LAST_OUTPUT_SECONDS = 0.2
_NOT_STARTED_EXIT_CODE = 126
_SIGNAL_EXIT_CODE_BASE = 128
_PROMPT = r"\[\e[1;36m\]gputide\[\e[0m\]:\w\$ "

Session = asyncssh.SSHServerProcess[bytes]


class _Pipe:
    """One of this process's ends of a pipe or a terminal."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._is_open = True

    async def read(self) -> bytes:
        while True:
            try:
                return os.read(self.descriptor, _BLOCK_BYTES)
            except BlockingIOError:
                await self._until_ready(is_for_writing=False)
            except OSError:  # This is how a terminal says that nothing is left on its other side.
                return b""

    async def write(self, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            try:
                unwritten = unwritten[os.write(self.descriptor, unwritten) :]
            except BlockingIOError:
                await self._until_ready(is_for_writing=True)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            os.close(self.descriptor)

    async def _until_ready(self, *, is_for_writing: bool) -> None:
        loop = asyncio.get_running_loop()
        add, remove = (loop.add_writer, loop.remove_writer) if is_for_writing else (loop.add_reader, loop.remove_reader)
        ready = asyncio.Event()
        add(self.descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            remove(self.descriptor)


async def run(session: Session, activity: Activity) -> None:
    has_terminal = session.term_type is not None
    own_ends, childs_ends = _open_terminal(session) if has_terminal else _open_pipes()
    try:
        try:
            child = await _start(session, childs_ends, has_terminal=has_terminal)
        finally:
            for descriptor in set(childs_ends):
                os.close(descriptor)
        await _follow(session, child, own_ends, activity, has_terminal=has_terminal)
    except OSError as error:
        session.stderr.write(f"gputide: no shell could be started in the task: {error}\r\n".encode())
        session.exit(_NOT_STARTED_EXIT_CODE)
    finally:
        for pipe in own_ends:
            pipe.close()


def _open_terminal(session: Session) -> tuple[list[_Pipe], list[int]]:
    """Return this process's ends and the child's, each in the order of input, output and errors."""
    own_end, childs_end = os.openpty()
    columns, rows, _, _ = session.term_size
    termios.tcsetwinsize(own_end, (rows, columns))
    terminal = _Pipe(own_end)
    return [terminal, terminal], [childs_end] * 3


def _open_pipes() -> tuple[list[_Pipe], list[int]]:
    childs_input, own_input = os.pipe()
    own_output, childs_output = os.pipe()
    own_errors, childs_errors = os.pipe()
    return [_Pipe(own_input), _Pipe(own_output), _Pipe(own_errors)], [childs_input, childs_output, childs_errors]


async def _start(session: Session, ends: list[int], *, has_terminal: bool) -> asyncio.subprocess.Process:
    """The shell is no login shell, because /etc/profile would take the project's environment off the PATH."""
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    env = os.environ | {"SHELL": shell}
    if has_terminal:
        env["TERM"] = session.term_type or "xterm"
    if session.command is None and shell.endswith("bash"):
        env["PS1"] = _PROMPT

    def prepare_child() -> None:
        # The launcher runs in the background, where a shell ignores these signals, and its children inherit that.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)
        if has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    arguments = [] if session.command is None else ["-c", session.command]
    stdin, stdout, stderr = ends
    try:
        return await asyncio.create_subprocess_exec(
            shell,
            *arguments,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            start_new_session=True,
            preexec_fn=prepare_child,
        )
    except (ValueError, subprocess.SubprocessError) as error:
        raise OSError(str(error)) from None


async def _follow(
    session: Session, child: asyncio.subprocess.Process, ends: list[_Pipe], activity: Activity, *, has_terminal: bool
) -> None:
    """Copy until the child has ended and its output is sent, or until the client has gone."""
    writers = [session.stdout, session.stderr]
    outputs = [asyncio.create_task(_copy_output(pipe, writer)) for pipe, writer in zip(ends[1:], writers, strict=False)]

    async def report_the_end() -> None:
        code = await child.wait()
        await asyncio.wait(outputs, timeout=_LAST_OUTPUT_SECONDS if has_terminal else None)
        session.exit(code if code >= 0 else _SIGNAL_EXIT_CODE_BASE - code)

    tasks = [
        *outputs,
        asyncio.create_task(_copy_input(session, child, ends[0], activity, has_terminal=has_terminal)),
        asyncio.create_task(report_the_end()),
    ]
    try:
        await session.wait_closed()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if child.returncode is None:
            _signal_group(child, signal.SIGHUP)


async def _copy_output(pipe: _Pipe, writer: asyncssh.SSHWriter[bytes]) -> None:
    with suppress(OSError, asyncssh.Error):
        while data := await pipe.read():
            writer.write(data)
            await writer.drain()
            await asyncio.sleep(0)  # A program that prints without pause must not keep a Ctrl-C from being read.


async def _copy_input(
    session: Session, child: asyncio.subprocess.Process, pipe: _Pipe, activity: Activity, *, has_terminal: bool
) -> None:
    while True:
        try:
            data = await session.stdin.read(_BLOCK_BYTES)
            if not data:
                break
            activity.record()
            await pipe.write(data)
        except asyncssh.TerminalSizeChanged as size:
            if has_terminal:
                termios.tcsetwinsize(pipe.descriptor, (size.height, size.width))
        except asyncssh.SignalReceived as received:
            _signal_group(child, getattr(signal, f"SIG{received.signal}", signal.SIGTERM))
        except (asyncssh.BreakReceived, BrokenPipeError):
            continue
        except (OSError, asyncssh.Error):
            break
    if not has_terminal:
        pipe.close()


def _signal_group(child: asyncio.subprocess.Process, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, number)
