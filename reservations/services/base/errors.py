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


class Refused(GputideError):
    """A service's no. `code` is stable for programs, and `field` names the input at fault if there is one."""

    status = 400

    def __init__(self, code: str, message: str | Message, *, field: str = "") -> None:
        super().__init__(str(message))
        self.code = code
        self.message = message if isinstance(message, Message) else Message.from_text(message)
        self.field = field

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


@contextmanager
def at_position(position: int) -> Iterator[None]:
    """Say which of many tasks a refusal is about."""
    try:
        yield
    except Refused as refusal:
        refusal.args, refusal.field = (f"[{position}] {refusal.field}{refusal.field and ': '}{refusal}",), "tasks"
        raise


def is_outage(error: BaseException) -> bool:
    """Whether PostgreSQL is away, rather than refusing what was asked."""
    cause = error.__cause__
    return isinstance(cause, psycopg.OperationalError) and (cause.sqlstate or "08").startswith(("08", "57P"))


@contextmanager
def contained(subject: str) -> Iterator[None]:
    """For a loop over rows: undo and log one row's failure, so that it cannot hold up the others."""
    try:
        with transaction.atomic():
            yield
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("%s was skipped.", subject)
