"""The Django project: its settings, routes, logging and ASGI application."""
