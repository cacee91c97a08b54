"""Clients that begin a transfer, and then neither read nor write."""

import socket
from contextlib import ExitStack, contextmanager


@contextmanager
def stalled_requests(site, user, count, request_line, body_bytes=0):
    """Send the head of a request on that many connections, and yield those. No body is sent, and no reply is read."""
    head = (
        f"{request_line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {user.token}\r\n"
        f"Content-Type: multipart/form-data; boundary=x\r\nContent-Length: {body_bytes}\r\n\r\n"
    )
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", site.port))) for _ in range(count)]
        for connection in connections:
            connection.settimeout(30)
            connection.sendall(head.encode())
        yield connections
