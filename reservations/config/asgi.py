"""The web application: Django on a pool of threads, behind the layer that holds long polls."""

from a2wsgi import WSGIMiddleware
from django.core.wsgi import get_wsgi_application

from reservations.longpoll import LongPolling

_THREADS = 24  # each keeps a database connection

application = LongPolling(WSGIMiddleware(get_wsgi_application(), workers=_THREADS))  # type: ignore[arg-type]
