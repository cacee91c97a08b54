"""The web application: Django on pools of threads, behind the layer that holds long polls."""

import re

from a2wsgi import WSGIMiddleware
from a2wsgi.asgi_typing import Receive, Scope, Send
from django.core.wsgi import get_wsgi_application

from reservations.config.lingering import lingering
from reservations.longpoll import LongPolling

# A transfer keeps its thread for as long as its client takes, so transfers have threads of their own and cannot
# hold up a heartbeat or a reclaim. Each thread keeps a database connection.
_TRANSFERS = re.compile(
    r"/(inputs/|outputs(\Z|[./].)|media/|uploads/|datasets/|(book/|quote/|calendars?/|saved|handed-down)\Z)", re.DOTALL
)
_THREADS = 16

_django = get_wsgi_application()
_requests, _transfers = (WSGIMiddleware(_django, workers=_THREADS) for _ in range(2))  # type: ignore[arg-type]


async def _dispatch(scope: Scope, receive: Receive, send: Send) -> None:
    pool = _transfers if _TRANSFERS.search(str(scope.get("path"))) else _requests
    await pool(scope, receive, send)


application = LongPolling(lingering(_dispatch))
