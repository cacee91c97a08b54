"""Long polls that hold no thread and no database connection.

A view always answers at once. If its answer is "nothing yet", it marks the response with `hold`. The ASGI layer here
keeps that response back, waits until the named channel is woken, and asks the view again. So a view's checks and
queries are written once, as ordinary Django.
"""

import asyncio
import logging
import time
from typing import Any

from a2wsgi.asgi_typing import ASGIApp, Receive, Scope, Send
from django.http import HttpResponseBase

from reservations import channels

logger = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 60
_STALLED_SECONDS = 60
_HEADER = "gputide-hold"


def hold(response: HttpResponseBase, channel: str, seconds: float) -> None:
    if seconds > 0:
        response[_HEADER] = f"{channel} {min(seconds, MAX_WAIT_SECONDS)}"


class LongPolling:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_in_time() -> Any:
            """A thread waits on this, and a sender that has stalled must not keep it."""
            try:
                return await asyncio.wait_for(receive(), _STALLED_SECONDS)
            except TimeoutError:
                return {"type": "http.disconnect"}

        began = time.monotonic()
        while True:
            asked = time.monotonic()
            reply = _Reply(send, waited=asked - began)
            await self.app(scope, receive_in_time, reply.send)
            if reply.held_on is None:
                return
            await channels.wait(reply.held_on, since=asked, until=began + reply.patience)


class _Reply:
    """Passes a response on, unless it asks to be held and has not waited its time yet."""

    def __init__(self, send: Send, waited: float) -> None:
        self._send, self._waited = send, waited
        self._gone = False
        self.held_on: str | None = None
        self.patience = 0.0

    async def send(self, event: Any) -> None:
        if event["type"] == "http.response.start":
            for header in [header for header in event["headers"] if header[0] == _HEADER.encode()]:
                event["headers"].remove(header)
                channel, seconds = header[1].decode().split()
                if self._waited < float(seconds):
                    self.held_on, self.patience = channel, float(seconds)
        if self.held_on is None and not self._gone:
            try:
                await asyncio.wait_for(self._send(event), _STALLED_SECONDS)
            except Exception:
                # The thread that writes the response would wait for ever if this stopped taking its events.
                logger.debug("The client went away, or stopped reading.", exc_info=True)
                self._gone = True
