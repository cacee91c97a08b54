"""An HTTP proxy through which a sandbox with no network of its own reaches the hosts that the owner has listed.

It is a child of the task's supervisor, so it outlives the agent. It runs as the task's user, within its limits.
"""

import base64
import encodings.idna  # noqa: F401  # Looking a name up needs this, and the task's user may be unable to import it.
import ipaddress
import os
import socket
import threading
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urlsplit

from gputide.core import host_patterns
from gputide.core.errors import InputError
from gputide.core.host_patterns import Endpoint

_CONNECT_TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 256 * 1024
_MAX_NAMED_REFUSALS = 100
_MAX_NAME_CHARACTERS = 260
_HEADERS_FOR_THE_PROXY = ("connection", "keep-alive", "proxy-connection", "proxy-authorization")


class EgressProxy:
    def __init__(self, allowed_hosts: Sequence[str], forwarded_ports: Sequence[int], log_descriptor: int) -> None:
        self.allowed_hosts = [*allowed_hosts, *(f"127.0.0.1:{port}" for port in forwarded_ports)]
        self._forwarded_ports = forwarded_ports
        self._log_descriptor = log_descriptor
        self._named_refusals: set[Endpoint] = set()

    def serve(self, listeners_by_port: Mapping[int, socket.socket]) -> None:
        """Serve for good. A connection to a forwarded port goes to the same port on the host's loopback."""
        threads = []
        for port, listener in listeners_by_port.items():
            handle = self._forward if port in self._forwarded_ports else self._answer_request
            threads.append(threading.Thread(target=_accept_for_good, args=[listener, handle]))
            threads[-1].start()
        for thread in threads:
            thread.join()

    def name_refusal(self, endpoint: Endpoint) -> None:
        if endpoint not in self._named_refusals and len(self._named_refusals) < _MAX_NAMED_REFUSALS:
            self._named_refusals.add(endpoint)
            line = f"[gputide: the host's owner does not let tasks reach {str(endpoint)[:_MAX_NAME_CHARACTERS]}]\n"
            os.write(self._log_descriptor, line.encode())

    def _forward(self, client: socket.socket) -> None:
        with socket.create_connection(("127.0.0.1", client.getsockname()[1])) as server:
            _join(client, server)

    def _answer_request(self, client: socket.socket) -> None:
        _Request(client, client.getpeername(), self)  # type: ignore[arg-type]


class _Refused(Exception):
    pass


class _Request(BaseHTTPRequestHandler):
    server: EgressProxy  # type: ignore[assignment]
    rbufsize = 0  # Whatever follows the request's head must stay in the socket, to be passed on.

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        try:
            endpoint = Endpoint.of(self.path)
            server = self._open(endpoint)
        except (InputError, UnicodeError):
            self.send_error(HTTPStatus.BAD_REQUEST)
        except _Refused:
            self.server.name_refusal(endpoint)
            self.send_error(HTTPStatus.FORBIDDEN, "The owner of this GPU host does not allow that address")
        except OSError:
            self.send_error(HTTPStatus.BAD_GATEWAY)
        else:
            with server:
                _join(self.connection, server)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT

    def _open(self, endpoint: Endpoint) -> socket.socket:
        """Connect to the host, or to the owner's own proxy, and send or answer the request's head."""
        if not host_patterns.allows(self.server.allowed_hosts, endpoint):
            raise _Refused
        is_tunnel = self.command == "CONNECT"
        if owners_proxy := _find_owners_proxy("https" if is_tunnel else "http", endpoint):
            server = self._open_through(owners_proxy, endpoint)
        else:
            server = _connect(endpoint, may_be_local=host_patterns.allows_by_name(self.server.allowed_hosts, endpoint))
        if is_tunnel:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            server.sendall(self._head_for_the_host())
        return server

    def _open_through(self, proxy_url: str, endpoint: Endpoint) -> socket.socket:
        """The owner's proxy gets only tunnels. With plain HTTP, a second request could name any host."""
        proxy_url = proxy_url if "://" in proxy_url else f"http://{proxy_url}"
        proxy = urlsplit(proxy_url)
        target = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        lines = [f"CONNECT {target}:{endpoint.port} HTTP/1.1", f"Host: {target}:{endpoint.port}"]
        if proxy.username:
            credentials = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            lines.append(f"Proxy-Authorization: Basic {base64.b64encode(credentials).decode()}")
        server = _connect(Endpoint.of(proxy_url), may_be_local=True)
        server.sendall("\r\n".join([*lines, "", ""]).encode())
        with server.makefile("rb", buffering=0) as reply:
            status_line = reply.readline()
            while reply.readline().strip():
                pass
        if status_line.split()[1:2] != [b"200"]:
            server.close()
            raise OSError("the owner's proxy has refused")
        return server

    def _head_for_the_host(self) -> bytes:
        url = urlsplit(self.path)
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        headers = [
            f"{name}: {value}" for name, value in self.headers.items() if name.lower() not in _HEADERS_FOR_THE_PROXY
        ]
        lines = [f"{self.command} {path} {self.request_version}", *headers, "Connection: close"]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _find_owners_proxy(scheme: str, endpoint: Endpoint) -> str | None:
    if endpoint.host in ("localhost", "127.0.0.1") or urllib.request.proxy_bypass(endpoint.host):
        return None
    proxies = urllib.request.getproxies()
    return proxies.get(scheme) or proxies.get("all")


def _connect(endpoint: Endpoint, *, may_be_local: bool) -> socket.socket:
    """A borrower may control a name in an allowed domain, and must not be able to point it at this host itself."""
    addresses = [str(info[4][0]) for info in socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)]
    if not may_be_local and any(map(_is_local, addresses)):
        raise _Refused
    for address in addresses:
        with suppress(OSError):
            server = socket.create_connection((address, endpoint.port), _CONNECT_TIMEOUT_SECONDS)
            server.settimeout(None)
            return server
    raise OSError(f"{endpoint} does not answer")


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if address.is_link_local:
        return True
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    with suppress(OSError), socket.socket(family) as probe:
        probe.bind((str(address), 0))  # This works only for an address of this host, which includes its loopback.
        return True
    return False


def _accept_for_good(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    def handle_and_close(client: socket.socket) -> None:
        with client, suppress(OSError, RuntimeError):
            handle(client)

    while True:
        # The task may have used up its threads or its files. That fails only the one connection.
        with suppress(OSError, RuntimeError):
            client, _ = listener.accept()
            threading.Thread(target=handle_and_close, args=[client]).start()


def _join(client: socket.socket, server: socket.socket) -> None:
    """Copy bytes both ways until each side has finished."""
    upload = threading.Thread(target=_copy, args=[client, server])
    upload.start()
    _copy(server, client)
    upload.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while block := source.recv(_BLOCK_BYTES):
            target.sendall(block)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
