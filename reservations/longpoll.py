"""Long polls that occupy no thread and no database connection while they wait.

A view always answers at once. If its answer is "nothing yet", it marks the response as deferred. The ASGI layer here
keeps that response back, waits until the named channel is woken, and asks the view again. So a view's checks and
queries are written once, as ordinary Django.
"""

import asyncio
import logging
import time
from typing import Any, NamedTuple

from a2wsgi.asgi_typing import ASGIApp, Receive, Scope, Send
from django.http import HttpResponseBase

from reservations import channels

logger = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 60
_STALLED_SECONDS = 60
_DEFER_HEADER = "gputide-defer"


def defer(response: HttpResponseBase, channel: str, seconds: float, *, may_be_stale: bool = False) -> None:
    """Defer a response until the request is `seconds` old. If `channel` is woken sooner, the view is asked again.

    It is also asked again when the time is up, unless the response `may_be_stale`. That response is then sent as it is.
    """
    if seconds > 0:
        response[_DEFER_HEADER] = f"{channel} {min(seconds, MAX_WAIT_SECONDS)} {may_be_stale}"


class LongPolling:
    """The ASGI layer that asks the application again until it gives a response that is not deferred."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_unless_stalled() -> Any:
            """Give up on a client that has stopped sending, which would otherwise keep a thread waiting."""
            try:
                return await asyncio.wait_for(receive(), _STALLED_SECONDS)
            except TimeoutError:
                return {"type": "http.disconnect"}

        began_at = time.monotonic()
        while True:
            asked_at = time.monotonic()
            reply = _Reply(send, waited_seconds=asked_at - began_at)
            await self.app(scope, receive_unless_stalled, reply.send)
            deferral = reply.deferral
            if deferral is None:
                return
            was_woken = await channels.wait(deferral.channel, since=asked_at, until=began_at + deferral.seconds)
            if deferral.may_be_stale and not was_woken:
                await reply.send_kept_events()
                return


class _Deferral(NamedTuple):
    channel: str
    seconds: float
    may_be_stale: bool


class _Reply:
    """Passes a response on to the client, unless it is deferred for longer than the request has waited so far."""

    def __init__(self, send: Send, waited_seconds: float) -> None:
        self._send = send
        self._waited_seconds = waited_seconds
        self._client_is_gone = False
        self._kept_events: list[Any] = []
        self.deferral: _Deferral | None = None

    async def send(self, event: Any) -> None:
        if event["type"] == "http.response.start":
            deferral = _pop_deferral(event["headers"])
            if deferral and self._waited_seconds < deferral.seconds:
                self.deferral = deferral
        if self.deferral is None:
            await self._pass_on(event)
        elif self.deferral.may_be_stale:
            self._kept_events.append(event)

    async def send_kept_events(self) -> None:
        for event in self._kept_events:
            await self._pass_on(event)

    async def _pass_on(self, event: Any) -> None:
        if self._client_is_gone:
            return
        try:
            await asyncio.wait_for(self._send(event), _STALLED_SECONDS)
        except Exception:
            # Later events are still accepted, and dropped. Otherwise the thread that writes them would wait for ever.
            logger.debug("The client went away, or stopped reading.", exc_info=True)
            self._client_is_gone = True


def _pop_deferral(headers: list[tuple[bytes, bytes]]) -> _Deferral | None:
    """Remove the header that defers a response, which no client should see, and return what it said."""
    for index, (name, value) in enumerate(headers):
        if name == _DEFER_HEADER.encode():
            del headers[index]
            channel, seconds, may_be_stale = value.decode().split()
            return _Deferral(channel, float(seconds), may_be_stale == "True")
    return None
