"""The errors with which services refuse a request, and helpers for handling failures."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import psycopg
from django.db import transaction

from gputide.core.errors import GputideError
from reservations.messages import Message
from reservations.services.base.refusals import Refusal

logger = logging.getLogger(__name__)

# PostgreSQL's error codes that begin like this mean a failed connection, or a server that is stopping or starting.
_OUTAGE_SQLSTATE_PREFIXES = ("08", "57P")


class Refused(GputideError):
    """A service has refused a request. `code` is stable for programs, and `field` names the input at fault, if any."""

    status = 400

    def __init__(self, code: str, message: str | Message, *, field: str = "") -> None:
        super().__init__(str(message))
        self.code = code
        self.message = message if isinstance(message, Message) else Message.from_text(message)
        self.field = field
        self.path: tuple[int, ...] = ()
        """Where the value at fault is inside a field that is a list."""

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        return cls(refusal.reason, refusal.message)


class Invalid(Refused):
    def __init__(self, field: str, message: str) -> None:
        super().__init__("invalid", message, field=field)


class Forbidden(Refused):
    status = 403


class Conflict(Refused):
    status = 409


class TooLarge(Refused):
    status = 413


class Unrunnable(Refused):
    status = 422


class Throttled(Refused):
    status = 429


class Unavailable(Refused):
    """The request may succeed later. An agent keeps what it wanted to send, and tries again."""

    status = 503


@contextmanager
def at_position(position: int) -> Iterator[None]:
    """Make a refusal that is raised inside the block say which of many tasks it is about."""
    try:
        yield
    except Refused as error:
        field_prefix = f"{error.field}: " if error.field else ""
        error.args = (f"{field_prefix}{error}",)
        error.field = "tasks"
        error.path = (position,)
        raise


def is_outage(error: BaseException) -> bool:
    """Return whether an error means that PostgreSQL is unreachable, rather than that it refused a statement."""
    cause = error.__cause__
    if not isinstance(cause, psycopg.OperationalError):
        return False
    # An error with no code did not come from the server at all.
    return not cause.sqlstate or cause.sqlstate.startswith(_OUTAGE_SQLSTATE_PREFIXES)


@contextmanager
def logged_on_failure(subject: str) -> Iterator[None]:
    """Log a failure of the block and go on, so that one bad row in a loop cannot hold up the others."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("%s was skipped.", subject)


@contextmanager
def skipped_on_failure(subject: str) -> Iterator[None]:
    """Do the same, and roll back what the block has written."""
    with logged_on_failure(subject), transaction.atomic():
        yield
