"""Accepting a WebSocket, and asking Django about it.

Django is sent an ordinary POST with the WebSocket's address and headers. So the checks of who may do what are written
once, as views, and a refusal is a problem document like any other.
"""

import asyncio
import json
import socket
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from a2wsgi.asgi_typing import ASGIApp
from django.conf import settings

from gputide.core.sessions.tunnels import News
from reservations.api.sessions import WEB_SERVER_KEY

_SEND_LAST_NEWS_SECONDS = 2


class Ended(Exception):
    def __init__(self, text: str, code: str) -> None:
        super().__init__(text)
        self.news = News("end", text, code)


class AcceptedChannel:
    def __init__(self, receive: Any, send: Any) -> None:
        self._receive = receive
        self._send = send

    async def accept(self) -> None:
        await self._receive()
        await self._send({"type": "websocket.accept"})

    async def receive(self) -> bytes | str | None:
        try:
            event = await self._receive()
        except RuntimeError:  # This is how Granian reports a connection that has broken.
            return None
        if event["type"] != "websocket.receive":
            return None
        message: bytes | str = event["text"] if event.get("bytes") is None else event["bytes"]
        return message

    async def send(self, message: bytes | str) -> None:
        key = "text" if isinstance(message, str) else "bytes"
        try:
            await self._send({"type": "websocket.send", key: message})
        except RuntimeError:
            raise ConnectionError from None

    async def tell(self, news: News) -> None:
        """Send news if the other end is still reading."""
        with suppress(OSError):
            await asyncio.wait_for(self.send(news.encode()), _SEND_LAST_NEWS_SECONDS)

    async def close(self) -> None:
        with suppress(RuntimeError, OSError):
            await asyncio.wait_for(self._send({"type": "websocket.close", "code": 1000}), _SEND_LAST_NEWS_SECONDS)


async def ask_django(django: ASGIApp, scope: Any) -> Any:
    """Return the JSON that the view answers with, or raise `Ended` with its refusal."""
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-length"]
    request: Any = {
        **scope,
        "type": "http",
        "method": "POST",
        "scheme": _http_scheme(scope),
        "headers": headers,
        WEB_SERVER_KEY: own_url(scope),
    }
    events: list[Any] = []

    async def receive() -> Any:
        return {"type": "http.request", "body": b""}

    async def send(event: Any) -> None:
        events.append(event)

    await django(request, receive, send)
    status = events[0]["status"]
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise Ended(f"The server has answered {status}. Try again shortly.", "unavailable")
    try:
        answer = json.loads(b"".join(event.get("body", b"") for event in events[1:]))
    except ValueError:
        raise Ended(f"The server has answered {status}. You may have to sign in again.", "refused") from None
    if status != HTTPStatus.OK:
        raise Ended(answer["detail"], answer["code"])
    return answer


def own_url(scope: Any) -> str:
    """Return the address at which the site's other web servers reach this one."""
    if settings.PEER_URL:
        return str(settings.PEER_URL)
    address, port = scope["server"]
    if address in ("0.0.0.0", "::"):
        address = socket.gethostname()
    host = f"[{address}]" if ":" in address else address
    return f"{_http_scheme(scope)}://{host}:{port}"


def _http_scheme(scope: Any) -> str:
    return "https" if scope["scheme"] in ("wss", "https") else "http"
