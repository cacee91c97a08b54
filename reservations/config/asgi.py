"""The web application: Django on pools of threads, behind the layer that keeps long polls waiting."""

import re

from a2wsgi import WSGIMiddleware
from a2wsgi.asgi_typing import Receive, Scope, Send
from django.core.wsgi import get_wsgi_application

from reservations.config.lingering import linger_after_unread_body
from reservations.longpoll import LongPolling

# A transfer keeps its thread for as long as its client takes, so transfers have threads of their own and cannot
# hold up a heartbeat or a reclaim.
_TRANSFER_PATH = re.compile(
    r"/(inputs/|outputs(\Z|[./].)|media/|uploads/|datasets/|(book/|quote/|calendars?/|saved|handed-down)\Z)", re.DOTALL
)
_THREADS_PER_POOL = 16  # Each thread keeps a database connection.

_django = get_wsgi_application()
_request_pool = WSGIMiddleware(_django, workers=_THREADS_PER_POOL)  # type: ignore[arg-type]
_transfer_pool = WSGIMiddleware(_django, workers=_THREADS_PER_POOL)  # type: ignore[arg-type]


async def _dispatch(scope: Scope, receive: Receive, send: Send) -> None:
    is_transfer = _TRANSFER_PATH.search(str(scope.get("path")))
    pool = _transfer_pool if is_transfer else _request_pool
    await pool(scope, receive, send)


application = LongPolling(linger_after_unread_body(_dispatch))
