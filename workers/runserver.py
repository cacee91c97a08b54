"""For `manage.py runserver`, which speaks WSGI: the whole service, long polls and embedded worker included."""

from a2wsgi import ASGIMiddleware

from reservations.config import asgi
from workers.running import start_beside_web_server

application = ASGIMiddleware(asgi.application)
start_beside_web_server()
