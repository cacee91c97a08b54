"""Sending requests to the REST API, and reading its replies."""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import httpx
import msgspec

from gputide.core import manifests, streams
from gputide.core.errors import InputError
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection, Unreachable, path_segment
from gputide.core.manifests import Entry
from gputide.core.sending import Sender

Json = dict[str, Any]

LONG_POLL_SECONDS = 25
"""How long the server is asked to delay its reply while nothing changes."""

_TIMEOUT_SECONDS = LONG_POLL_SECONDS + 35
_POST_TRIES = 3
_POST_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class LogPart:
    """A part of a task's log, and the task's status when that part was read."""

    data: bytes
    next_offset: int
    state: str
    reason: str
    final: bool


class Api:
    """A connection to one server as one user. Every path is relative to /api/v1/."""

    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable() and token.strip()):
            raise InputError("That is not an API token. Make one on the server's Tokens page.")
        self._connection = Connection(url, "/api/v1/", token.strip(), timeout_seconds=_TIMEOUT_SECONDS)
        self.url = self._connection.url

    def get(self, path: str, **query: Any) -> Json:
        return self._request_json("GET", path, params=query or None)

    def post(self, path: str, body: Json | None = None) -> Json:
        """Send a POST, and repeat it if no reply comes. All tries share one key, so nothing is booked twice."""
        options = {
            "json": _to_json_types(body or {}),
            "headers": {"Idempotency-Key": str(uuid.uuid4())},
            "timeout": TRANSFER_TIMEOUT_SECONDS,
        }
        for _ in range(_POST_TRIES - 1):
            try:
                return self._request_json("POST", path, **options)
            except Unreachable:
                time.sleep(_POST_RETRY_SECONDS)
        return self._request_json("POST", path, **options)

    def patch(self, path: str, body: Json) -> Json:
        return self._request_json("PATCH", path, json=_to_json_types(body))

    def put(self, path: str, body: Json) -> Json:
        return self._request_json("PUT", path, json=_to_json_types(body))

    def delete(self, path: str, **query: Any) -> Json:
        return self._request_json("DELETE", path, params=query or None, timeout=TRANSFER_TIMEOUT_SECONDS)

    def each(self, path: str, **query: Any) -> Iterator[Json]:
        """Yield every item of a list, fetching its pages as they are needed."""
        page = self.get(path, **query)
        yield from page["results"]
        while page["next"]:
            # Use only the link's query. Behind a proxy, the server may not know the address at which it is reached.
            next_query = httpx.URL(page["next"]).params
            page = self._request_json("GET", path, params=next_query)
            yield from page["results"]

    def post_file(self, path: str, file: IO[bytes], **fields: Any) -> Json:
        """Send a file and some fields as a multipart form."""
        files = {"file": ("upload", file)}
        return self._request_json("POST", path, data=fields, files=files, timeout=TRANSFER_TIMEOUT_SECONDS)

    def put_bytes(self, path: str, data: bytes, **query: Any) -> Json:
        return self._read_json(self._connection.put_bytes(path, data, **query))

    def _content_sender(self, on_sent: Callable[[int], None]) -> Sender:
        return Sender(self._connection, "contents/", on_sent)

    def _get_manifest(self, path: str) -> list[Entry]:
        return manifests.read(streams.as_file(self.get_bytes(path)))

    @contextmanager
    def _post_for_file(self, path: str, body: Json) -> Iterator[IO[bytes]]:
        """Send a POST that changes nothing, and yield the body of its reply as it arrives."""
        with self._connection.stream("POST", path, json=body) as response:
            yield streams.as_file(response.iter_bytes())

    def get_bytes(self, path: str, **query: Any) -> Iterator[bytes]:
        """Yield the body of a reply as it arrives."""
        with self._connection.stream("GET", path, params=query or None) as response:
            yield from response.iter_bytes()

    def read_log(self, task_id: str, *, after: LogPart | None = None) -> LogPart:
        """Return a task's log so far, or with `after` the part that follows an earlier one.

        With `after`, the server waits until the log has grown, or the task's state or reason has changed.
        """
        query: Json = {"offset": 0}
        if after:
            query = {
                "offset": after.next_offset,
                "wait": LONG_POLL_SECONDS,
                "state": after.state,
                "reason": after.reason,
            }
        response = self._connection.call("GET", f"tasks/{path_segment(task_id)}/log/", params=query)
        if "Next-Offset" not in response.headers:
            raise self._connection.foreign_reply_error()
        return LogPart(
            data=response.content,
            next_offset=int(response.headers["Next-Offset"]),
            state=response.headers["Task-State"],
            reason=response.headers["Task-Reason"],
            final=response.headers["Task-Final"] == "true",
        )

    def _request_json(self, method: str, path: str, **options: Any) -> Json:
        return self._read_json(self._connection.call(method, path, **options))

    def _read_json(self, response: httpx.Response) -> Json:
        if not response.content:
            return {}
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise self._connection.foreign_reply_error() from None


def _to_json_types(body: Json) -> Any:
    """Return a copy of the body in which datetimes, paths, ranges and the like have become what JSON can hold."""
    return json.loads(json.dumps(body, default=_convert_for_json))


def _convert_for_json(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return msgspec.to_builtins(value, enc_hook=os.fspath)
