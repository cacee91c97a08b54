"""The ASGI layer that answers WebSockets.

1. A borrower dials in. Django stores a request with this web server's address, and wakes the task's host.
2. The host dials in, perhaps on another web server. That one dials this one, and passes the host's messages on.
3. This web server joins the two ends. For the page's terminal it is the SSH client itself.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from a2wsgi.asgi_typing import ASGIApp
from django.core.signing import BadSignature, Signer

from gputide.core.http import Unreachable
from gputide.core.sessions import tunnels
from gputide.core.sessions.tunnels import Channel, News
from reservations.relay import handshake
from reservations.relay.handshake import AcceptedChannel, Ended
from reservations.relay.open_sessions import OpenSession, OpenSessions
from reservations.services.agents import sessions
from reservations.services.agents.sessions import Permit

logger = logging.getLogger(__name__)

_SSH_PATH = re.compile(r"/api/v1/tasks/[^/]+/ssh/")
_TERMINAL_PATH = re.compile(r"/tasks/[^/]+/terminal/session/")
_HOST_PATH = re.compile(r"/agent/v1/sessions/\w+")
_PEER_PATH = "/relay"
# The key is known only to the web servers. It travels in a header, since addresses are logged.
_KEY_HEADER = "gputide-session-key"
# A host may dial in before the reply of the view that woke it has reached this layer.
_WAIT_FOR_BORROWER_SECONDS = 5
_POLL_SECONDS = 0.005
_KEEP_ALIVE_SECONDS = 20


class Relay:
    def __init__(self, django: ASGIApp) -> None:
        self._django = django
        self._sessions = OpenSessions()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "websocket":
            await self._django(scope, receive, send)
            return
        channel = AcceptedChannel(receive, send)
        # The WebSocket is accepted even if it is to be refused, because a refused handshake can carry no reason.
        await channel.accept()
        try:
            with suppress(ConnectionError):
                await self._serve(scope, channel)
        except Ended as ended:
            await channel.tell(ended.news)
        finally:
            await channel.close()

    async def _serve(self, scope: Any, channel: AcceptedChannel) -> None:
        path = scope["path"]
        if _SSH_PATH.fullmatch(path):
            await self._serve_borrower(scope, channel, tunnels.join)
        elif _TERMINAL_PATH.fullmatch(path):
            await self._serve_borrower(scope, channel, _run_web_terminal)
        elif _HOST_PATH.fullmatch(path):
            await self._serve_host(scope, channel)
        elif path == _PEER_PATH:
            await self._hand_to_borrower(_key_from_peer(scope), channel)
        else:
            raise Ended("There is no WebSocket at this address.", "not_found")

    async def _serve_borrower(
        self, scope: Any, borrower: Channel, join: Callable[[Channel, Channel], Awaitable[None]]
    ) -> None:
        permit = Permit(**await handshake.ask_django(self._django, scope))
        async with self._sessions.holding(permit) as session:
            host = await _wait_for_host(session)
            await borrower.send(News("ready").encode())
            # Only bytes are passed on from the host, so that it cannot speak for the server.
            await tunnels.until_first_ends(
                join(borrower, _OnlyBytes(host)), session.until_ended(), _pass_on_notices(session, borrower)
            )

    async def _serve_host(self, scope: Any, host: Channel) -> None:
        waiting = await handshake.ask_django(self._django, scope)
        if waiting["web_server_url"] == handshake.own_url(scope):
            await self._hand_to_borrower(waiting["key"], host)
            return
        url = waiting["web_server_url"] + _PEER_PATH
        try:
            peer = await tunnels.dial(
                url, {_KEY_HEADER: Signer(salt=_KEY_HEADER).sign(waiting["key"])}, use_proxy=False
            )
        except Unreachable as error:
            logger.error("The web server at %s cannot be reached. Set GPUTIDE_PEER_URL for it. %s", url, error)
            return
        try:
            await tunnels.join(host, peer)
        finally:
            await peer.close()

    async def _hand_to_borrower(self, key: str, host: Channel) -> None:
        """Return once the session is over."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_BORROWER_SECONDS):
                while key not in self._sessions.by_key:
                    await asyncio.sleep(_POLL_SECONDS)
        session = self._sessions.by_key.get(key)
        if session and not session.host_end.done():
            session.host_end.set_result(host)
            await session.is_over.wait()


def _key_from_peer(scope: Any) -> str:
    signed_key = dict(scope["headers"]).get(_KEY_HEADER.encode(), b"")
    try:
        return Signer(salt=_KEY_HEADER).unsign(signed_key.decode(errors="replace"))
    except BadSignature:
        raise Ended("Only the site's own web servers may use this address.", "refused") from None


async def _run_web_terminal(page: Channel, host: Channel) -> None:
    # The SSH client is large, and many sites never need it.
    from reservations.relay import web_terminal

    await web_terminal.run(page, host)


class _OnlyBytes:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def receive(self) -> bytes | None:
        message = await self._channel.receive()
        return message if isinstance(message, bytes) else None

    async def send(self, message: bytes | str) -> None:
        if isinstance(message, bytes):
            await self._channel.send(message)

    async def close(self) -> None:
        await self._channel.close()


async def _wait_for_host(session: OpenSession) -> Channel:
    try:
        async with asyncio.timeout(sessions.WAIT_FOR_HOST.total_seconds()):
            host = await session.host_end
            news = await tunnels.receive_news(host)
    except TimeoutError:
        raise Ended(
            "The task's host has not answered. Its agent may be down, which does not stop the task.", "no_answer"
        ) from None
    # The words are the server's own, so that a host cannot speak for it.
    if news.code == "no_launcher":
        raise Ended("The task was started without a way in.", "no_launcher")
    if news.kind != "ready":
        raise Ended("The SSH server in the task did not answer. The task's log may say why.", "no_answer")
    return host


async def _pass_on_notices(session: OpenSession, borrower: Channel) -> None:
    while True:
        try:
            news = await asyncio.wait_for(session.notices.get(), _KEEP_ALIVE_SECONDS)
        except TimeoutError:
            await borrower.send(b"")  # A proxy closes a connection that stays silent.
        else:
            await borrower.send(news.encode())
