"""Calling a gputide server, for the agent and the CLI alike."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import certifi
import httpx

from gputide import __version__
from gputide.core.errors import GputideError, InputError, shown

TRANSFER_TIMEOUT_SECONDS = 600


class Unreachable(GputideError):
    """No answer from gputide itself. Trying again may work."""


class Rejected(GputideError):
    def __init__(self, code: str, detail: str, errors: dict[str, list[str]] | None = None) -> None:
        super().__init__(detail)
        self.code, self.errors = code, errors or {}


def server_address(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"{shown(text)} is not a server's address. Write it like https://gpus.example.org.")
    return str(url).rstrip("/")


def _authorities() -> ssl.SSLContext:
    """The system's, the usual public ones, and a lab's own."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    if own := os.environ.get("GPUTIDE_CA_FILE"):
        try:
            context.load_verify_locations(own)
        except OSError as error:
            cause = "It is no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"GPUTIDE_CA_FILE names {shown(own)}, which cannot be used: {cause}.") from None
    return context


class Connection:
    def __init__(self, url: str, prefix: str, token: str, *, timeout_seconds: float) -> None:
        self.url = server_address(url)
        self._http = httpx.Client(
            base_url=self.url + prefix,
            headers={"Authorization": f"Bearer {token}", "User-Agent": f"gputide/{__version__}"},
            # Loading them is slow, and plain HTTP, which follows no redirect, has no use for them.
            verify=_authorities() if self.url.startswith("https:") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=httpx.Timeout(timeout_seconds, connect=5),
        )

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._failure(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            hint = " For a lab's own certificate, set GPUTIDE_CA_FILE." if "CERTIFICATE_VERIFY" in cause else ""
            raise Unreachable(f"{self.url} cannot be reached ({cause}).{hint}") from None

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self.stream(method, path, **options) as response:
            response.read()
            return response

    def stranger(self) -> Unreachable:
        return Unreachable(f"{self.url} does not answer as a gputide server does.")

    def _failure(self, response: httpx.Response) -> GputideError:
        response.read()
        if response.is_client_error and response.headers.get("Content-Type") == "application/problem+json":
            problem = response.json()
            return Rejected(problem["code"], problem["detail"], problem.get("errors"))
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return Rejected("too_large", "A proxy in front of the server refuses a request of this size.")
        hint = "" if response.is_server_error else " Is that the address of a gputide server?"
        return Unreachable(f"{self.url} answers {response.status_code} {response.reason_phrase}.{hint}")
