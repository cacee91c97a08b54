"""Joining the two WebSockets of a session into a task. It is an ASGI layer, so an open session holds no thread."""
