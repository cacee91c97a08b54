"""An SSH client over a session's channel, for the CLI and for the page's terminal."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import asyncssh

from gputide.core.sessions import tunnels
from gputide.core.sessions.tunnels import Channel, News, SocketChannel

ERRORS = (asyncssh.Error, OSError)
_KEEPALIVE_SECONDS = 15


@asynccontextmanager
async def connected(
    channel: Channel, on_news: Callable[[News], None] = lambda news: None
) -> AsyncIterator[asyncssh.SSHClientConnection]:
    """The gputide server vouches for both ends. So no key is checked, and none of this machine's is offered."""
    clients_end, channels_end = socket.socketpair()

    async def carry() -> None:
        with channels_end:
            await tunnels.join(channel, SocketChannel(channels_end, on_news))

    carrying = asyncio.create_task(carry())
    try:
        connection = await asyncssh.connect(
            "task",
            sock=clients_end,
            config=None,
            username="task",
            known_hosts=None,
            client_keys=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            encryption_algs=["aes128-gcm@openssh.com"],
            # The other end is a borrower's process, which must not be able to choose anything costly.
            kex_algs=["curve25519-sha256"],
            compression_algs=["none"],
            keepalive_interval=_KEEPALIVE_SECONDS,
        )
        try:
            yield connection
        finally:
            connection.abort()
    finally:
        carrying.cancel()
        await asyncio.wait([carrying])
