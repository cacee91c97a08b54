"""Reading dates in files, as programs write them and as spreadsheets respell them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from dateutil import parser, tz

from gputide.core.errors import InputError

_ADVICE = "Write it like 2027-03-01T19:00:00Z"
_UNIX_SECONDS = re.compile(r"[1-9]\d{8,9}(\.\d+)?")
# This matches a date that ends with its year, such as 1/3/2027, and so may begin with the day or with the month.
_YEAR_LAST_DATE = re.compile(
    r"(?<![\w/.:-])(?P<first>\d\d?)(?P<separator>[/.-])(?P<second>\d\d?)(?P=separator)(?:\d{4}|\d\d)\b"
)
_UTC_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-])")
_DEFAULT_DATE = datetime(2000, 1, 1)
_OTHER_DEFAULT_DATE = datetime(2004, 3, 3)
_YEARS = range(1970, 3000)
_MAX_CHARACTERS = 100


@dataclass(frozen=True)
class Dates:
    """Reads the dates of one file. The file's other dates tell whether 1/3/2027 is in March or in January."""

    file_text: str
    zone: tzinfo = UTC
    """The zone of the times that have no offset."""

    def unix_seconds(self, text: str) -> float:
        """Read one date. An InputError's message is the end of a sentence that begins with the cell."""
        if _UNIX_SECONDS.fullmatch(text):
            return float(text)
        try:
            moment = self._parse(text)
        except InputError:
            raise
        except (ValueError, ArithmeticError):
            raise InputError(f"is not a date and time. {_ADVICE}") from None
        return moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()

    def _parse(self, text: str) -> datetime:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            moment = self._parse_any_spelling(text)
        if moment.year not in _YEARS:
            raise ValueError(text)
        return moment

    def _parse_any_spelling(self, text: str) -> datetime:
        is_day_first = self._is_day_first(text)
        # dateutil would reverse the sign of the offset in `GMT+1`, as POSIX does.
        text = _UTC_BEFORE_OFFSET.sub("", text)[:_MAX_CHARACTERS]
        # dateutil fills in what a date lacks from a default, so a whole date reads the same with two defaults.
        moment = parser.parse(text, default=_DEFAULT_DATE, dayfirst=is_day_first, tzinfos=_zone_from_offset)
        other = parser.parse(text, default=_OTHER_DEFAULT_DATE, dayfirst=is_day_first, tzinfos=_zone_from_offset)
        if moment != other:
            raise ValueError(text)
        return moment

    def _is_day_first(self, text: str) -> bool:
        match = _YEAR_LAST_DATE.search(text)
        if not match or int(match["first"]) == int(match["second"]):
            return False
        if match["separator"] == ".":
            return True
        if len(self._orders_in_file) != 1:
            raise InputError(f"could be day/month or month/day, and the file's other dates do not tell. {_ADVICE}")
        return "day/month" in self._orders_in_file

    @cached_property
    def _orders_in_file(self) -> set[str]:
        """The orders of day and month in those of the file's dates that can be read in only one way."""
        orders = set()
        for match in _YEAR_LAST_DATE.finditer(self.file_text):
            if match["separator"] == ".":
                continue
            first = int(match["first"])
            second = int(match["second"])
            if second <= 12 < first <= 31:
                orders.add("day/month")
            elif first <= 12 < second <= 31:
                orders.add("month/day")
        return orders


def _zone_from_offset(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if offset_seconds is not None:
        return tz.tzoffset(name, offset_seconds)
    if name:
        raise InputError(f"has a zone's short name, and those are not unique. {_ADVICE}")
    return None
