"""The Celery app, and the processes that run it: a worker of its own, or threads inside the server."""
