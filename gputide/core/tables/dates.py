"""Dates in files, as programs write them and as spreadsheets respell them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from dateutil import parser, tz

from gputide.core.errors import InputError

_EXAMPLE = "Write it like 2027-03-01T19:00:00Z"
_UNIX = re.compile(r"[1-9]\d{8,9}(\.\d+)?")
_NUMERIC = re.compile(r"(?<![\w/.:-])(\d\d?)([/.-])(\d\d?)\2(?:\d{4}|\d\d)\b")
# dateutil fills in what a date lacks from a default, so a whole date is one that reads the same with two.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
_YEARS = range(1970, 3000)


@dataclass(frozen=True)
class Dates:
    file_text: str
    zone: tzinfo = UTC
    """Of the times that have no offset."""

    def seconds(self, text: str) -> float:
        if _UNIX.fullmatch(text):
            return float(text)
        try:
            moment = self._parse(text)
        except InputError:
            raise
        except (ValueError, ArithmeticError):
            raise InputError(f"is not a date and time. {_EXAMPLE}") from None
        return moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()

    def _parse(self, text: str) -> datetime:
        try:
            moment = other = datetime.fromisoformat(text.upper())
        except ValueError:
            is_day_first, text = self._is_day_first(text), re.sub(r"(?:UTC|GMT)(?=[+-])", "", text)[:100]
            moment, other = (parser.parse(text, default=d, dayfirst=is_day_first, tzinfos=_zone) for d in _DEFAULTS)
        if moment != other or moment.year not in _YEARS:
            raise ValueError(text)
        return moment

    def _is_day_first(self, text: str) -> bool:
        if not (match := _NUMERIC.search(text)) or int(match[1]) == int(match[3]):
            return False
        if match[2] == ".":
            return True
        if len(self._orders) != 1:
            raise InputError(f"could be day/month or month/day, and the file's other dates do not tell. {_EXAMPLE}")
        return True in self._orders

    @cached_property
    def _orders(self) -> set[bool]:
        pairs = ((int(match[1]), int(match[3])) for match in _NUMERIC.finditer(self.file_text) if match[2] != ".")
        return {first > second for first, second in pairs if min(first, second) <= 12 < max(first, second) <= 31}


def _zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if name and offset_seconds is None:
        raise InputError(f"has a zone's short name, and those are not unique. {_EXAMPLE}")
    return None if offset_seconds is None else tz.tzoffset(name, offset_seconds)
