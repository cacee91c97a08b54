"""Keeping a connection open for a moment after a reply that left a large body unread.

Closing it at once resets it. A proxy that is still writing then loses the reply, answers 502, and takes this server
for dead.
"""

import asyncio
from typing import Any

from a2wsgi.asgi_typing import ASGIApp, Receive, Scope, Send

_BUFFERED_BYTES = 2**16  # less than this is written without waiting for a reader
_SECONDS = 0.5


def lingering(application: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        headers: Any = scope.get("headers", ())
        length = dict(headers).get(b"content-length", b"0")
        unread = int(length) if length.isdigit() else 0

        async def count() -> Any:
            nonlocal unread
            message: Any = await receive()
            unread -= len(message.get("body", b""))
            return message

        async def hold_the_end(message: Any) -> None:
            if unread > _BUFFERED_BYTES and message["type"] == "http.response.body" and not message.get("more_body"):
                await send(message | {"more_body": True})
                await asyncio.sleep(_SECONDS)
                message = {"type": "http.response.body"}
            await send(message)

        await application(scope, count, hold_the_end)

    return serve
