"""Joining a borrower's session to the SSH server inside their task. The host opens no port: it dials the server."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from gputide.agent.environment import way_in
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.http import Unreachable
from gputide.core.sessions import tunnels
from gputide.core.sessions.tunnels import News, SocketChannel

logger = logging.getLogger(__name__)

_START_TIMEOUT_SECONDS = 20
_RING_AGAIN_SECONDS = 0.05


class Relay:
    """All sessions share one thread. They end with the agent, and their tasks go on."""

    def __init__(self, server_url: str, headers: Mapping[str, str]) -> None:
        self._server_url = server_url
        self._headers = headers
        self._door_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._sessions: set[object] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def open_session(self, session_id: str, folder: AttemptFolder) -> None:
        session = asyncio.run_coroutine_threadsafe(self._serve(session_id, folder), self._loop)
        self._sessions.add(session)
        session.add_done_callback(self._sessions.discard)

    async def _serve(self, session_id: str, folder: AttemptFolder) -> None:
        try:
            to_server = await tunnels.dial(f"{self._server_url}/agent/v1/sessions/{session_id}", self._headers)
        except Unreachable as error:
            logger.warning("A session could not be opened. %s", error)
            return
        try:
            with suppress(OSError):
                await self._join_with_task(to_server, folder)
        finally:
            await to_server.close()

    async def _join_with_task(self, to_server: tunnels.Channel, folder: AttemptFolder) -> None:
        try:
            async with self._door_locks.setdefault(str(folder.path), asyncio.Lock()):
                to_task = await _knock(folder)
        except TimeoutError:
            await to_server.send(News("end", code="no_answer").encode())
        except OSError:
            await to_server.send(News("end", code="no_launcher").encode())
        else:
            with to_task:
                await to_server.send(News("ready").encode())
                await tunnels.join(to_server, SocketChannel(to_task))


async def _knock(folder: AttemptFolder) -> socket.socket:
    """Ask the task's SSH server for a connection, and return it."""
    door = os.open(way_in.door_of(folder), os.O_DIRECTORY)
    try:
        # A socket's path may have only about a hundred characters, which a state folder's could exceed.
        socket_path = f"/proc/self/fd/{door}/{way_in.SOCKET_NAME}"
        with suppress(FileNotFoundError):
            os.unlink(socket_path)  # noqa: PTH108
        with socket.socket(socket.AF_UNIX) as listener:
            listener.setblocking(False)
            listener.bind(socket_path)
            os.chmod(socket_path, 0o666)  # noqa: PTH101
            listener.listen()
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                while not way_in.ring(folder):
                    await asyncio.sleep(_RING_AGAIN_SECONDS)
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            return connection
    finally:
        os.close(door)
