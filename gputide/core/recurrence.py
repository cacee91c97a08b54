"""Windows that repeat. Rules are expanded in wall-clock time, and everything after that is done in UTC."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from dateutil.rrule import rrule, rrulestr

from gputide.core.errors import InputError, shown
from gputide.core.spans import Span, intersect, merge

MAX_OCCURRENCES = 10_000
_FREQUENCIES = ("HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_RANGES = {
    "INTERVAL": range(1, 10_000),
    "COUNT": range(1, 1_000_000),
    "BYMINUTE": range(60),
    "BYHOUR": range(24),
    "BYMONTH": range(1, 13),
    "BYMONTHDAY": range(-31, 32),
    "BYWEEKNO": range(-53, 54),
    "BYYEARDAY": range(-366, 367),
    "BYSETPOS": range(-366, 367),
}
_PARTS = {"FREQ", "UNTIL", "WKST", "BYDAY", *_RANGES}
_CALENDAR_CYCLE_YEARS = 400


@dataclass(frozen=True)
class Recurrence:
    """`start` and `end` bound the first occurrence. Without an offset they are wall-clock time in `zone`."""

    start: datetime
    end: datetime
    zone: ZoneInfo
    rule: str = ""

    def instant(self, moment: datetime) -> float:
        """A time that a clock change skips or repeats takes the offset from before the change, as RFC 5545 says."""
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.zone)).timestamp()

    def spans(self, within: Span) -> list[Span]:
        if not self.rule:
            return intersect([Span(self.instant(self.start), self.instant(self.end))], [within])
        length = self._wall(self.end) - self._wall(self.start)
        first, last = (self._wall(datetime.fromtimestamp(edge, UTC)) for edge in within)
        clock_change = timedelta(days=1)
        since = first - length - clock_change
        starts = self._rule(since).between(since, last + clock_change)
        return intersect(merge(Span(self.instant(start), self.instant(start + length)) for start in starts), [within])

    def check(self, now: datetime) -> None:
        """Raise InputError unless this is a window that can be expanded quickly."""
        if self.instant(self.end) <= self.instant(self.start):
            raise InputError("The window must end after it starts. One that crosses midnight ends on the next day.")
        if not self.rule:
            return
        try:
            rule = self._rule()
            # dateutil searches up to the year 9999 for a date that never comes, such as 30 February.
            # The calendar repeats every 400 years, so asking in its last cycle gives the answer sooner.
            start = self._wall(self.start)
            cycles = (9999 - start.year) // _CALENDAR_CYCLE_YEARS
            late_start = start.replace(year=start.year + cycles * _CALENDAR_CYCLE_YEARS)
            ever = next(iter(rule.replace(dtstart=late_start, until=None, count=1)), None)
        except InputError:
            raise
        except (ValueError, IndexError, OverflowError):
            raise InputError(f"{shown(self.rule)} is not an RFC 5545 rule like FREQ=WEEKLY;BYDAY=SA,SU.") from None
        if ever is None or next(iter(rule), None) is None:
            raise InputError(f"The rule {shown(self.rule)} matches no date from the window's start on.")
        next_year = max(start, self._wall(now)) + timedelta(days=366)
        by_next_year: Iterator[datetime] = takewhile(next_year.__gt__, rule)
        if any(islice(by_next_year, MAX_OCCURRENCES, None)):
            raise InputError(f"The rule repeats more than {MAX_OCCURRENCES:,} times by next year. Use longer windows.")

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone).replace(tzinfo=None) if moment.tzinfo else moment

    def _rule(self, since: datetime | None = None) -> rrule:
        """dateutil walks from a rule's start. With `since`, one that repeats by the week starts nearer to that."""
        parts, start = _parts(self.rule), self._wall(self.start)
        if since and parts["FREQ"] in ("HOURLY", "DAILY", "WEEKLY") and "COUNT" not in parts:
            cycle = timedelta(weeks=int(parts.get("INTERVAL", 1)))
            start += cycle * max(0, (since - start) // cycle - 1)
        if until := parts.get("UNTIL"):
            last = datetime.fromisoformat(until)
            last = self._wall(last) if "T" in until else datetime.combine(last, time.max)
            parts["UNTIL"] = f"{last:%Y%m%dT%H%M%S}"
        rule = rrulestr(";".join(f"{name}={value}" for name, value in parts.items()), dtstart=start)
        assert isinstance(rule, rrule)
        return rule


def _parts(rule: str) -> dict[str, str]:
    text = rule.strip().upper().removeprefix("RRULE:").rstrip(";")
    if not re.fullmatch(r"[A-Z]+=[\w,+-]+(;[A-Z]+=[\w,+-]+)*", text):
        raise ValueError(text)
    parts = dict(part.split("=") for part in text.split(";"))
    if parts.get("FREQ") not in _FREQUENCIES:
        raise InputError(f"The rule's FREQ must be one of {', '.join(_FREQUENCIES)}.")
    for name, value in parts.items():
        if name not in _PARTS or (name == "BYSETPOS" and parts["FREQ"] in ("HOURLY", "DAILY")):
            raise InputError(f"{name} is not supported in a {parts['FREQ']} rule.")
        if name in _RANGES and any(int(number) not in _RANGES[name] for number in value.split(",")):
            raise InputError(f"{name} must be from {_RANGES[name][0]} to {_RANGES[name][-1]}.")
    if "COUNT" in parts and "UNTIL" in parts:
        raise InputError("A rule ends by COUNT or by UNTIL, not both.")
    return parts
