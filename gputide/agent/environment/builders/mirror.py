"""A server on loopback that passes the owner's package index and conda channels on to a sandbox.

With it, uv and micromamba run inside the sandbox, beside the borrower's build code, and need no network. A request
gives only the names of a package and a file. The address that is fetched comes from the owner, or from a page of the
owner's index. The index's password and the owner's proxy stay outside.
"""

import html
import re
import secrets
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote

import certifi
import httpx

from gputide.agent.environment.builders.sources import Sources

_NAME = r"\w[\w.+!-]*"
_INDEX_PATH = re.compile(rf"simple/(?P<package>{_NAME})/(?P<file>{_NAME})?", re.ASCII)
_CONDA_PATH = re.compile(rf"conda/(?P<channel>{_NAME}(/label/{_NAME})?)(/{_NAME}){{2,3}}", re.ASCII)
_LINK = re.compile(r"""(?P<before><a\s[^>]*?href=)(?P<quote>["'])(?P<address>.*?)(?P=quote)""", re.IGNORECASE)
_METADATA_SUFFIX = ".metadata"
_PASSED_HEADERS = ("Content-Type", "Content-Length", "Content-Range", "Content-Encoding", "Accept-Ranges")
_STATUSES_OF_AN_OUTAGE = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
_MAX_CONNECTIONS = 64
_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.02


class _Outage(Exception):
    pass


def _open_client() -> httpx.Client:
    """Return a client that uses the owner's proxy, and trusts the public authorities as well as the system's."""
    authorities = ssl.create_default_context()
    authorities.load_verify_locations(certifi.where())
    return httpx.Client(verify=authorities, follow_redirects=True, timeout=_TIMEOUT_SECONDS)


@contextmanager
def serving(sources: Sources) -> Iterator["Mirror"]:
    with _open_client() as client, Mirror(sources, client) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()


class Mirror(ThreadingHTTPServer):
    request_queue_size = 2 * _MAX_CONNECTIONS
    block_on_close = False

    def __init__(self, sources: Sources, client: httpx.Client) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.sources = sources
        self.client = client
        # The host's other users can reach this port too, so every path begins with a secret.
        self.prefix = f"/{secrets.token_hex(16)}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.listed_files: dict[tuple[str, str], httpx.URL] = {}
        self.outages: dict[str, str] = {}
        """For each path whose latest request the source has not answered, the cause."""
        self._free_connections = threading.Semaphore(_MAX_CONNECTIONS)

    @property
    def index_url(self) -> str:
        """An index that is a folder on the host needs no mirror."""
        return f"{self.url}simple" if self.sources.index.startswith("http") else self.sources.index

    @property
    def conda_url(self) -> str:
        return f"{self.url}conda"

    def raise_if_a_source_is_down(self) -> None:
        """An OSError makes a failure the host's, so that the task waits and is tried again."""
        for cause in list(self.outages.values()):
            raise OSError(cause)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._free_connections.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._free_connections.release()


class _Handler(BaseHTTPRequestHandler):
    server: Mirror
    timeout = _TIMEOUT_SECONDS

    def handle(self) -> None:
        with suppress(OSError):  # The tool has hung up.
            super().handle()

    def do_GET(self) -> None:
        self._has_answered = False
        has_secret = self.path.startswith(self.server.prefix)
        path = unquote(self.path.removeprefix(self.server.prefix)) if has_secret else ""
        try:
            self._answer(path)
        except (httpx.HTTPError, _Outage) as error:
            source = "conda server" if path.startswith("conda/") else "package index"
            cause = error if isinstance(error, _Outage) else type(error).__name__
            self.server.outages[path] = f"the host's {source} does not answer ({cause})"
            if not self._has_answered:
                self.send_error(HTTPStatus.BAD_GATEWAY)
        else:
            self.server.outages.pop(path, None)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, path: str) -> None:
        sources = self.server.sources
        in_index = _INDEX_PATH.fullmatch(path)
        in_channel = _CONDA_PATH.fullmatch(path)
        if in_index and not in_index["file"]:
            self._send_page(in_index["package"])
        elif in_index and (url := self._listed_address(in_index["package"], in_index["file"])):
            self._send_file(url)
        elif in_channel and sources.micromamba and in_channel["channel"].partition("/")[0] in sources.conda_channels:
            self._send_file(httpx.URL(f"{sources.conda_server.rstrip('/')}/{path.removeprefix('conda/')}"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_page(self, package: str) -> None:
        """Send a package's list of files, with links that lead back here."""
        url = f"{self.server.sources.index.rstrip('/')}/{package}/"
        response = self.server.client.get(url, headers={"Accept": "text/html"})
        _raise_for_an_outage(response)
        if not response.is_success:
            self.send_error(HTTPStatus.NOT_FOUND)
            return

        def lead_here(link: re.Match[str]) -> str:
            # A link that is relative to the index keeps the index's password, and one to another host does not.
            address = response.url.join(html.unescape(link["address"]))
            file_name = address.path.rpartition("/")[2]
            self.server.listed_files[package, file_name] = address.copy_with(fragment=None)
            digest = f"#{address.fragment}" if address.fragment else ""
            return f'{link["before"]}"{html.escape(quote(file_name) + digest)}"'

        page = _LINK.sub(lead_here, response.text).encode()
        self._send_head(HTTPStatus.OK, {"Content-Type": "text/html", "Content-Length": str(len(page))})
        if self.command == "GET":
            self.wfile.write(page)

    def _listed_address(self, package: str, file_name: str) -> httpx.URL | None:
        listed_name = file_name.removesuffix(_METADATA_SUFFIX)
        address = self.server.listed_files.get((package, listed_name))
        if address is None or listed_name == file_name:
            return address
        return address.copy_with(path=address.path + _METADATA_SUFFIX)

    def _send_file(self, url: httpx.URL) -> None:
        index = httpx.URL(self.server.sources.index)
        if (url.scheme, url.netloc) == (index.scheme, index.netloc) and index.userinfo:
            url = url.copy_with(userinfo=index.userinfo)
        headers = {"Accept-Encoding": "identity"}
        if byte_range := self.headers["Range"]:
            headers["Range"] = byte_range
        with self.server.client.stream(self.command, url, headers=headers) as response:
            _raise_for_an_outage(response)
            passed = {name: response.headers[name] for name in _PASSED_HEADERS if name in response.headers}
            self._send_head(response.status_code, passed)
            for block in response.iter_raw():
                self.wfile.write(block)

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self._has_answered = True
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _raise_for_an_outage(response: httpx.Response) -> None:
    # A server that does not know the method HEAD is working all the same.
    is_broken = response.is_server_error and response.status_code != HTTPStatus.NOT_IMPLEMENTED
    if is_broken or response.status_code in _STATUSES_OF_AN_OUTAGE:
        raise _Outage(f"status {response.status_code}")
