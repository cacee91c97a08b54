"""Sending contents to the server, for the CLI and the agent alike: small ones in bundles, and large ones in chunks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gputide.core import bundles
from gputide.core.bundles import Source
from gputide.core.http import Connection, Rejected

_BUNDLE_BYTES = 4 * 2**20


@dataclass
class Sender:
    connection: Connection
    route: str
    on_sent: Callable[[int], None]
    """It is called with the bytes of each request that has arrived, and may raise to abandon the rest."""
    changed_hashes: set[str] = field(default_factory=set)
    """The contents that could not be sent, because their files have changed or can no longer be read."""

    def send(self, sources: Iterable[Source]) -> None:
        small = self._send_large_and_yield_small(sources)
        for group in bundles.in_groups(small, max_bytes=_BUNDLE_BYTES):
            self._send_bundle(group)

    def _send_large_and_yield_small(self, sources: Iterable[Source]) -> Iterator[tuple[Source, int]]:
        for source in sources:
            if source.size_bytes > bundles.MAX_SMALL_BYTES:
                self._send_in_chunks(source)
            else:
                yield source, source.size_bytes

    def _send_bundle(self, sources: Sequence[Source]) -> None:
        parts = []
        for source in sources:
            try:
                data = source.read(0, source.size_bytes)
            except OSError:
                self.changed_hashes.add(source.sha256)
                continue
            parts += [bundles.header(source.sha256, source.size_bytes), data]
        reply = self._put(self.route, b"".join(parts))
        self.changed_hashes.update(reply["damaged"])
        self.on_sent(sum(source.size_bytes for source in sources))

    def _send_in_chunks(self, source: Source) -> None:
        """Each reply says how much the server has. So a transfer that was broken off goes on where it stopped."""
        offset = 0
        while offset < source.size_bytes:
            try:
                chunk = source.read(offset, bundles.MAX_REQUEST_BYTES)
                reply = self._put(f"{self.route}{source.sha256}/", chunk, size_bytes=source.size_bytes, offset=offset)
            except (OSError, Rejected) as error:
                if isinstance(error, Rejected) and "sha256" not in error.errors:
                    raise
                self.changed_hashes.add(source.sha256)
                return
            self.on_sent(reply["received_bytes"] - offset)
            offset = reply["received_bytes"]

    def _put(self, route: str, data: bytes, **query: int) -> Any:
        return self.connection.put_bytes(route, data, **query).json()
