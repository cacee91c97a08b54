"""Keeping slow clients from using up Django's threads.

A small request body is read before it gets a thread. A streamed reply gets one only while its next chunk is being made.
A large request body does need a thread throughout, so each sender may have only a few of them under way.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from a2wsgi import WSGIMiddleware
from a2wsgi.asgi_typing import Receive, Scope, Send

from reservations.config.lingering import content_length

# Transfers have threads of their own, so that they cannot hold up a heartbeat or a reclaim.
_TRANSFER_PATH = re.compile(
    r"/(inputs/|outputs(\Z|[./].)|media/|uploads/|datasets/|folders/|contents|changes/|manifest/|live-copies/.|now/|data-set/"
    r"|(book/|quote/|calendars?/|export/|results/?|saved|handed-down|\w+\.csv)\Z)",
    re.DOTALL,
)
_ATTEMPT_PATH = re.compile(r"/agent/v1/attempts/\w+")
_THREADS_PER_POOL = 16  # Each thread keeps a database connection.
_MAX_SMALL_BODY_BYTES = 2**16
_MAX_LARGE_BODIES_PER_SENDER = 4
_STREAM_KEY = "gputide.stream"

WSGIApplication = Callable[[Any, Any], Any]


class Dispatcher:
    """The ASGI application that hands each request to Django, in a thread of the right pool."""

    def __init__(self, django: WSGIApplication) -> None:
        self._django = django
        self._request_pool = WSGIMiddleware(django, workers=_THREADS_PER_POOL)
        self._transfer_pool = WSGIMiddleware(self._answer_without_streaming, workers=_THREADS_PER_POOL)
        self._places_by_sender: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body_bytes = content_length(scope)
        if body_bytes > _MAX_SMALL_BODY_BYTES:
            async with self._turn_of_sender(scope):
                await self._transfer(scope, receive, send)
            return
        if body_bytes:
            receive = await _read_ahead(receive)
        if _TRANSFER_PATH.search(str(scope.get("path"))):
            await self._transfer(scope, receive, send)
        else:
            await self._request_pool(scope, receive, send)

    @asynccontextmanager
    async def _turn_of_sender(self, scope: Any) -> AsyncIterator[None]:
        """Wait until the sender has few enough bodies under way. A host sends for each of its attempts separately."""
        headers = dict(scope["headers"])
        attempt = _ATTEMPT_PATH.match(scope["path"])
        sender = (headers.get(b"authorization") or headers.get(b"cookie"), attempt and attempt[0])
        async with self._places_by_sender.setdefault(sender, asyncio.Semaphore(_MAX_LARGE_BODIES_PER_SENDER)):
            yield

    async def _transfer(self, scope: Any, receive: Receive, send: Send) -> None:
        async def send_all_but_a_streams_end(message: Any) -> None:
            if message["type"] != "http.response.body" or _STREAM_KEY not in scope:
                await send(message)

        await self._transfer_pool(scope, receive, send_all_but_a_streams_end)
        if _STREAM_KEY in scope:
            await self._stream(scope.pop(_STREAM_KEY), send)

    def _answer_without_streaming(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        """Call Django in a thread. The body of a streamed reply is left in the scope, for `_stream` to send."""
        response = self._django(environ, start_response)
        if not response.streaming:
            whole_body: Iterable[bytes] = response
            return whole_body
        environ["asgi.scope"][_STREAM_KEY] = response
        return []

    async def _stream(self, response: Any, send: Send) -> None:
        """Send a reply whose chunks may each be made in another thread. So no cursor may stay open between them."""
        loop = asyncio.get_running_loop()
        executor = self._transfer_pool.executor
        chunks: Iterator[bytes] = iter(response)
        try:
            while (chunk := await loop.run_in_executor(executor, next, chunks, None)) is not None:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        finally:
            await loop.run_in_executor(executor, response.close)


async def _read_ahead(receive: Receive) -> Receive:
    """Read a request's whole body, and return a function that gives the same messages again."""
    messages: list[Any] = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())

    async def receive_again() -> Any:
        return messages.pop(0) if messages else await receive()

    return receive_again
