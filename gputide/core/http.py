"""Calling a gputide server, for the agent and the CLI alike."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import certifi
import httpx

from gputide import __version__
from gputide.core.errors import GputideError, InputError, shown

TRANSFER_TIMEOUT_SECONDS = 600
_CONNECT_TIMEOUT_SECONDS = 5
# The timeout for writing is short, because a stalled write is the only sign of a dead connection. That for reading is
# long, because the server hashes a whole file before it answers the last chunk.
_PUT_TIMEOUT = httpx.Timeout(TRANSFER_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS, write=60)


class Unreachable(GputideError):
    """No answer came from gputide itself, or it cannot do the work just now. Trying again may work.

    `code` names the reason, if gputide has given one.
    """

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Rejected(GputideError):
    """The server refused the request. `code` names the reason, and `errors` holds the messages for each field.

    `causes` has the same messages one by one, each with its `field` and its `path` inside that field.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        errors: dict[str, list[str]] | None = None,
        causes: list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(detail)
        self.code = code
        self.errors = errors or {}
        self.causes = causes or []


def server_address(text: str) -> str:
    """Check a server's address, and return it without a trailing slash."""
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = None
    if url is None or url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"{shown(text)} is not a server's address. Write it like https://gpus.example.org.")
    return str(url).rstrip("/")


def path_segment(text: str) -> str:
    """Escape a person's input so that it is exactly one segment of a path, whatever it contains."""
    return quote(text, safe="", errors="replace").replace(".", "%2E") or "-"


def tls_context(url: str) -> ssl.SSLContext:
    """Trust the system's certificate authorities, the usual public ones, and a lab's own."""
    if not url.startswith("https:"):
        # Loading the authorities is slow. Plain HTTP never needs them, because no redirect is followed.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    if ca_file := os.environ.get("GPUTIDE_CA_FILE"):
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            cause = "It is no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"GPUTIDE_CA_FILE names {shown(ca_file)}, which cannot be used: {cause}.") from None
    return context


class Connection:
    """An HTTP client for the paths under `prefix`. A call that fails raises `Unreachable` or `Rejected`."""

    def __init__(
        self, url: str, prefix: str, token: str, *, timeout_seconds: float, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url = server_address(url)
        self._http = httpx.Client(
            base_url=self.url + prefix,
            headers={"Authorization": f"Bearer {token}", "User-Agent": f"gputide/{__version__}", **(headers or {})},
            verify=tls_context(self.url),
            timeout=httpx.Timeout(timeout_seconds, connect=_CONNECT_TIMEOUT_SECONDS),
        )

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._error_for(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            hint = " For a lab's own certificate, set GPUTIDE_CA_FILE." if "CERTIFICATE_VERIFY" in cause else ""
            raise Unreachable(f"{self.url} cannot be reached ({cause}).{hint}") from None

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self.stream(method, path, **options) as response:
            response.read()
            return response

    def put_bytes(self, path: str, data: bytes, **query: Any) -> httpx.Response:
        # The data goes as a stream, because httpx would keep a body of bytes until the garbage collector next runs.
        stream = iter([data])
        headers = {"Content-Length": str(len(data))}
        return self.call("PUT", path, params=query, content=stream, headers=headers, timeout=_PUT_TIMEOUT)

    def foreign_reply_error(self) -> Unreachable:
        """Return the error for a successful reply whose body is not what a gputide server would send."""
        return Unreachable(f"{self.url} does not answer as a gputide server does.")

    def _error_for(self, response: httpx.Response) -> GputideError:
        response.read()
        is_problem = response.headers.get("Content-Type") == "application/problem+json"
        if is_problem and response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            problem = response.json()
            return Unreachable(problem["detail"], problem["code"])
        if is_problem and response.is_client_error:
            problem = response.json()
            return Rejected(problem["code"], problem["detail"], problem.get("errors"), problem.get("causes"))
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return Rejected("too_large", "A proxy in front of the server refuses a request of this size.")
        hint = "" if response.is_server_error else " Is that the address of a gputide server?"
        return Unreachable(f"{self.url} answers {response.status_code} {response.reason_phrase}.{hint}")
