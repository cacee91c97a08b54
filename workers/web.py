"""The web server's process. It is one process, so that the embedded broker, worker and long polls share memory."""

import asyncio
import os
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed import Server

from gputide.core.errors import GputideError, shown

_MAX_CONNECTIONS = 8192
_BACKLOG = 2048
_STARTUP_POLL_SECONDS = 0.01
_SHUTDOWN_SECONDS = 1


def claim_address(host: str, port: int) -> str:
    """Return the IP address to listen on, after checking that the port is free.

    Granian shares ports, so it would not notice a second server on this one.
    """
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, socket_address = min(candidates)  # IPv4 sorts before IPv6.
        address = str(socket_address[0])
        socket.create_server((address, port), family=family).close()
    except (socket.gaierror, UnicodeError):
        raise GputideError(f"Cannot listen on {shown(host)}, which is no known address.") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise GputideError(f"Cannot listen on {host}:{port}: {cause}. Choose another with --host or --port.") from None
    return address


class Certificate(NamedTuple):
    chain: Path
    key: Path

    def check(self) -> None:
        """Raise GputideError unless the files can be used. Granian would only panic."""

        def refuse_password() -> str:
            raise GputideError(f"{self.key} needs a password. Give a key that has none.")

        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.chain, self.key, refuse_password)
        except ssl.SSLError:
            raise GputideError(f"{self.chain} and {self.key} are not a PEM certificate and its key.") from None


def local_url(address: str, port: int, scheme: str = "http") -> str:
    name = socket.gethostname() if address in ("0.0.0.0", "::") else address
    if ":" in name:
        name = f"[{name}]"  # A URL has an IPv6 address in brackets.
    return f"{scheme}://{name}:{port}"


def serve(address: str, port: int, ready: Callable[[], None], certificate: Certificate | None = None) -> None:
    """Serve until SIGINT or SIGTERM, and then end the process. `ready` is called once connections are accepted."""
    # These modules can be imported only after Django is set up.
    from reservations.config.asgi import application
    from workers.running import start_beside_web_server

    start_beside_web_server()
    server = Server(
        application,
        address=address,
        port=port,
        interface=Interfaces.ASGINL,
        websockets=True,
        backlog=_BACKLOG,
        backpressure=_MAX_CONNECTIONS,
        ssl_cert=certificate.chain if certificate else None,
        ssl_key=certificate.key if certificate else None,
        http=HTTPModes.http1,  # HTTP/2 would allow a body that does not state its length.
        log_level=LogLevels.error,
    )
    asyncio.run(_serve_until_signalled(server, address, port, ready))


async def _serve_until_signalled(server: Server, address: str, port: int, ready: Callable[[], None]) -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    serving = asyncio.create_task(server.serve())
    while not serving.done():
        with suppress(OSError):
            socket.create_connection((address, port), timeout=1).close()
            ready()
            break
        await asyncio.sleep(_STARTUP_POLL_SECONDS)
    waiting_for_signal = asyncio.create_task(signalled.wait())
    await asyncio.wait([serving, waiting_for_signal], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        cause = serving.exception() or "see the log above"
        raise GputideError(f"The web server stopped: {cause}.")
    server.stop()  # type: ignore[no-untyped-call]
    await asyncio.wait([serving], timeout=_SHUTDOWN_SECONDS)
    # Long polls and worker threads would keep a normal exit waiting, and all accepted work is in the database.
    os._exit(0)
