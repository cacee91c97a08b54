"""Between the database's datetimes and the Unix seconds of the scheduler and the wire protocol."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.conf import settings

_SPOKEN = re.compile(r"[A-Z][a-z]{2} (\d\d? [A-Z][a-z]{2} 2\d{3} \d\d:\d\d) [A-Z0-9+-]+")


def instant(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def floored(moment: datetime, step_seconds: int) -> datetime:
    return instant(moment.timestamp() // step_seconds * step_seconds)


def respoken(message: str, say: Callable[[datetime], str]) -> str:
    """With each time that `spoken` has put into it said anew, for a reader whose zone is known."""

    def again(match: re.Match[str]) -> str:
        with suppress(ValueError):
            moment = datetime.strptime(match[1], "%d %b %Y %H:%M").replace(tzinfo=settings.SITE_ZONE)
            for candidate in (moment, moment.replace(fold=1)):
                if spoken(candidate) == match[0]:
                    return say(candidate)
        return match[0]

    return _SPOKEN.sub(again, message)


def spoken(moment: datetime) -> str:
    """For a message that is read later, by someone whose own zone is not known."""
    local = moment.astimezone(settings.SITE_ZONE)
    return f"{local:%a} {local.day} {local:%b %Y %H:%M %Z}"
