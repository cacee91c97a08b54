"""The sessions that this web server holds, and the loop that ends those whose permits no longer stand."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from django.db import connection

from gputide.core.sessions.tunnels import Channel, News
from reservations.relay.handshake import Ended
from reservations.services.agents import sessions
from reservations.services.agents.sessions import Permit, Standing

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 2
_MAX_SESSIONS_PER_USER = 256


@dataclass
class OpenSession:
    permit: Permit
    host_end: asyncio.Future[Channel] = field(default_factory=asyncio.Future)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)
    notices: asyncio.Queue[News] = field(default_factory=asyncio.Queue)
    known_notices: set[object] = field(default_factory=set)
    end_text: asyncio.Future[str] = field(default_factory=asyncio.Future)

    async def until_ended(self) -> None:
        raise Ended(await asyncio.shield(self.end_text), "ended")


class OpenSessions:
    def __init__(self) -> None:
        self.by_key: dict[str, OpenSession] = {}
        self._checking: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def holding(self, permit: Permit) -> AsyncIterator[OpenSession]:
        if sum(other.permit.user_id == permit.user_id for other in self.by_key.values()) >= _MAX_SESSIONS_PER_USER:
            raise Ended(f"You may have at most {_MAX_SESSIONS_PER_USER} sessions open.", "too_many_sessions")
        session = self.by_key[permit.key] = OpenSession(permit)
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_while_any_is_open())
        try:
            yield session
        finally:
            del self.by_key[permit.key]
            session.is_over.set()

    async def _check_while_any_is_open(self) -> None:
        while open_now := list(self.by_key.values()):
            try:
                standings = await asyncio.to_thread(_check, [session.permit for session in open_now])
            except Exception:  # Sessions go on while the database is away, as their tasks do.
                logger.warning("The open sessions could not be checked.", exc_info=logger.isEnabledFor(logging.DEBUG))
                standings = []
            for session, standing in zip(open_now, standings, strict=False):
                _apply(session, standing)
            await asyncio.sleep(_CHECK_SECONDS)


def _check(permits: Sequence[Permit]) -> list[Standing]:
    try:
        return sessions.check(permits)
    finally:
        connection.close()


def _apply(session: OpenSession, standing: Standing) -> None:
    if standing.end and not session.end_text.done():
        session.end_text.set_result(standing.end)
    for identity, text in standing.notices:
        if identity not in session.known_notices:
            session.known_notices.add(identity)
            session.notices.put_nowait(News("notice", text))
