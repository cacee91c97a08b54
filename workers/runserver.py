"""The whole service as a WSGI application for `manage.py runserver`, with long polls and the embedded worker."""

from a2wsgi import ASGIMiddleware

from reservations.config import asgi
from workers.running import start_beside_web_server

application = ASGIMiddleware(asgi.application)
start_beside_web_server()
