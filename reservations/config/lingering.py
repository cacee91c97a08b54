"""Keeping a connection open for a moment after a reply that left a large request body unread.

Closing such a connection at once resets it. A proxy that is still writing the body then loses the reply, answers 502,
and concludes that this server is down.
"""

import asyncio
from typing import Any

from a2wsgi.asgi_typing import ASGIApp, Receive, Scope, Send

_BUFFERED_BYTES = 2**16  # A client can write this much without waiting for it to be read.
_LINGER_SECONDS = 0.5


def linger_after_unread_body(application: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        unread_bytes = content_length(scope)

        async def receive_and_count() -> Any:
            nonlocal unread_bytes
            message: Any = await receive()
            unread_bytes -= len(message.get("body", b""))
            return message

        async def send_and_linger(message: Any) -> None:
            ends_reply = message["type"] == "http.response.body" and not message.get("more_body")
            if ends_reply and unread_bytes > _BUFFERED_BYTES:
                await send(message | {"more_body": True})
                await asyncio.sleep(_LINGER_SECONDS)
                message = {"type": "http.response.body"}
            await send(message)

        await application(scope, receive_and_count, send_and_linger)

    return serve


def content_length(scope: Scope) -> int:
    headers: Any = scope.get("headers", ())
    length = dict(headers).get(b"content-length", b"0")
    return int(length) if length.isdigit() else 0
