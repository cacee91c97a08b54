"""Calling the REST API, route by route."""

import os
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote

import httpx
import msgspec

from gputide.core.errors import InputError
from gputide.core.http import TRANSFER_TIMEOUT_SECONDS, Connection, Unreachable

Json = dict[str, Any]

WAIT_SECONDS = 25
_POST_TRIES = 3
# A link that has gone dead shows only as a stall. The last chunk's reply waits for the whole to be hashed.
_CHUNK_TIMEOUT = httpx.Timeout(TRANSFER_TIMEOUT_SECONDS, connect=5, write=60)


@dataclass(frozen=True)
class LogPart:
    data: bytes
    next_offset: int
    state: str
    reason: str
    final: bool


def segment(text: str) -> str:
    """Make a person's input one part of a path, whatever is in it."""
    return quote(text, safe="", errors="replace").replace(".", "%2E") or "-"


def _plain(body: Json) -> Any:
    """Datetimes become text, and paths and ranges what JSON has."""
    return msgspec.to_builtins(
        body, enc_hook=lambda value: list(value) if isinstance(value, range) else os.fspath(value)
    )


class Api:
    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable() and token.strip()):
            raise InputError("That is not an API token. Make one on the server's Tokens page.")
        self._server = Connection(url, "/api/v1/", token.strip(), timeout_seconds=WAIT_SECONDS + 35)
        self.url = self._server.url

    def get(self, path: str, **query: Any) -> Json:
        return self._json("GET", path, params=query or None)

    def post(self, path: str, body: Json | None = None) -> Json:
        """A lost reply is asked for again under the same key, so nothing is booked twice."""
        options = {
            "json": _plain(body or {}),
            "headers": {"Idempotency-Key": str(uuid.uuid4())},
            "timeout": TRANSFER_TIMEOUT_SECONDS,
        }
        for _ in range(_POST_TRIES - 1):
            try:
                return self._json("POST", path, **options)
            except Unreachable:
                time.sleep(0.5)
        return self._json("POST", path, **options)

    def patch(self, path: str, body: Json) -> Json:
        return self._json("PATCH", path, json=_plain(body))

    def put(self, path: str, body: Json) -> Json:
        return self._json("PUT", path, json=_plain(body))

    def delete(self, path: str, **query: Any) -> Json:
        return self._json("DELETE", path, params=query or None)

    def each(self, path: str, **query: Any) -> Iterator[Json]:
        page = self.get(path, **query)
        yield from page["results"]
        while page["next"]:
            # Only the query is taken: behind a proxy, the server may not know the address by which it is reached.
            page = self._json("GET", path, params=httpx.URL(page["next"]).params)
            yield from page["results"]

    def post_file(self, path: str, file: IO[bytes], **fields: Any) -> Json:
        return self._json("POST", path, data=fields, files={"file": ("upload", file)}, timeout=TRANSFER_TIMEOUT_SECONDS)

    def put_bytes(self, path: str, data: bytes, **query: Any) -> Json:
        # As a stream, since httpx keeps a body of bytes until the garbage collector next runs.
        whole = {"content": iter([data]), "headers": {"Content-Length": str(len(data))}}
        return self._json("PUT", path, params=query, **whole, timeout=_CHUNK_TIMEOUT)

    def log(self, task_id: str, offset: int, *, wait_in: LogPart | None = None) -> LogPart:
        """With `wait_in`, wait for more of the log for as long as the task's state and reason stay as they were."""
        query: Json = {"offset": offset}
        if wait_in:
            query |= {"wait": WAIT_SECONDS, "state": wait_in.state, "reason": wait_in.reason}
        response = self._server.call("GET", f"tasks/{segment(task_id)}/log/", params=query)
        headers = response.headers
        if "Next-Offset" not in headers:
            raise self._server.stranger()
        status = headers["Task-State"], headers["Task-Reason"], headers["Task-Final"] == "true"
        return LogPart(response.content, int(headers["Next-Offset"]), *status)

    def get_bytes(self, path: str, **query: Any) -> Iterator[bytes]:
        with self._server.stream("GET", path, params=query or None) as response:
            yield from response.iter_bytes()

    def _json(self, method: str, path: str, **options: Any) -> Json:
        response = self._server.call(method, path, **options)
        try:
            return dict(response.json()) if response.content else {}
        except (ValueError, TypeError):
            raise self._server.stranger() from None
