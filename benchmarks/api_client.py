"""A light client for the server's JSON routes, with which benchmarks generate their load."""

import http.client
import json

from tests.support.waiting import until

_TIMEOUT_SECONDS = 120


class ApiClient:
    """A client with one connection that it keeps open.

    It takes a tenth of the CPU time that httpx would. That matters because it shares the machine with the server.
    """

    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_SECONDS)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def call(self, method: str, path: str, body: object = None) -> dict:
        """Send a request that must succeed, and return the reply's body."""
        status, answer = self.try_call(method, path, body)
        assert status < 300, answer
        return answer

    def try_call(self, method: str, path: str, body: object = None) -> tuple[int, dict]:
        """Send a request, and return the reply's status and body."""
        try:
            return self._send(method, path, body)
        except (ConnectionError, http.client.HTTPException):
            # The server has closed an idle connection. The second try opens a new one.
            self._connection.close()
            return self._send(method, path, body)

    def wait_until_tasks_are_planned(self, timeout_seconds: float, *, poll_seconds: float) -> None:
        """Wait until none of the tasks that this client can see is pending."""

        def none_is_pending() -> bool:
            return not self.call("GET", "/api/v1/tasks/?state=pending&limit=1")["results"]

        until(none_is_pending, timeout_seconds, every=poll_seconds)

    def _send(self, method: str, path: str, body: object) -> tuple[int, dict]:
        content = None if body is None else json.dumps(body).encode()
        self._connection.request(method, path, content, self._headers)
        reply = self._connection.getresponse()
        return reply.status, json.loads(reply.read() or "{}")
