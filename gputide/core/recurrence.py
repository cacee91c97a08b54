"""Windows that repeat. Rules are expanded in wall-clock time, and everything after that is done in UTC."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dateutil.rrule import rrule, rrulestr

from gputide.core.errors import InputError, shown
from gputide.core.spans import Span, intersect, merge

MAX_OCCURRENCES = 10_000
_FREQUENCIES = ("HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_NUMBER_RANGES = {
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
_SUPPORTED_PARTS = {"FREQ", "UNTIL", "WKST", "BYDAY", *_NUMBER_RANGES}
_RULE = re.compile(r"[A-Z]+=[\w,+-]+(;[A-Z]+=[\w,+-]+)*")
_CALENDAR_CYCLE_YEARS = 400
_CLOCK_CHANGE_MARGIN = timedelta(days=1)


@dataclass(frozen=True)
class Recurrence:
    """A window with the RFC 5545 rule by which it repeats, if it does.

    `start` and `end` bound the first occurrence. Without an offset they are wall-clock time in `zone`.
    """

    start: datetime
    end: datetime
    zone: ZoneInfo
    rule: str = ""

    def instant(self, moment: datetime) -> float:
        """Return a moment in Unix seconds.

        A time that a clock change skips or repeats takes the offset from before the change, as RFC 5545 says.
        """
        if not moment.tzinfo:
            moment = moment.replace(tzinfo=self.zone)
        return moment.timestamp()

    def spans(self, within: Span) -> list[Span]:
        """Return the time in `within` that the window's occurrences cover."""
        if not self.rule:
            return intersect([Span(self.instant(self.start), self.instant(self.end))], [within])
        length = self._wall_clock(self.end) - self._wall_clock(self.start)
        earliest_start = self._wall_clock(datetime.fromtimestamp(within.start, UTC)) - length - _CLOCK_CHANGE_MARGIN
        latest_start = self._wall_clock(datetime.fromtimestamp(within.end, UTC)) + _CLOCK_CHANGE_MARGIN
        starts = self._build_rule(since=earliest_start).between(earliest_start, latest_start)
        occurrences = [Span(self.instant(start), self.instant(start + length)) for start in starts]
        return intersect(merge(occurrences), [within])

    def check(self, now: datetime) -> None:
        """Raise InputError unless this is a window that can be expanded quickly."""
        if self.instant(self.end) <= self.instant(self.start):
            raise InputError("The window must end after it starts. One that crosses midnight ends on the next day.")
        if not self.rule:
            return
        try:
            rule = self._build_rule()
            matches_some_date = self._matches_some_date(rule)
        except InputError:
            raise
        except (ValueError, IndexError, OverflowError):
            raise InputError(f"{shown(self.rule)} is not an RFC 5545 rule like FREQ=WEEKLY;BYDAY=SA,SU.") from None
        if not matches_some_date or not _has_occurrence(rule):
            raise InputError(f"The rule {shown(self.rule)} matches no date from the window's start on.")
        next_year = max(self._wall_clock(self.start), self._wall_clock(now)) + timedelta(days=366)
        if _repeats_too_often(rule, until=next_year):
            raise InputError(f"The rule repeats more than {MAX_OCCURRENCES:,} times by next year. Use longer windows.")

    def _matches_some_date(self, rule: rrule) -> bool:
        """Return whether a rule would ever match if it had no end.

        dateutil searches up to the year 9999 for a date that never comes, such as 30 February. The calendar repeats
        every 400 years, so asking in its last cycle gives the answer sooner.
        """
        start = self._wall_clock(self.start)
        cycles = (datetime.max.year - start.year) // _CALENDAR_CYCLE_YEARS
        late_start = start.replace(year=start.year + cycles * _CALENDAR_CYCLE_YEARS)
        return _has_occurrence(rule.replace(dtstart=late_start, until=None, count=1))

    def _wall_clock(self, moment: datetime) -> datetime:
        if not moment.tzinfo:
            return moment
        return moment.astimezone(self.zone).replace(tzinfo=None)

    def _build_rule(self, since: datetime | None = None) -> rrule:
        """Return dateutil's form of the rule, in wall-clock time. With `since`, earlier occurrences may be left out."""
        parts = _parse_rule(self.rule)
        start = self._wall_clock(self.start)
        # dateutil walks from a rule's start. If the pattern recurs after whole weeks, the walk can begin nearer.
        if since and parts["FREQ"] in ("HOURLY", "DAILY", "WEEKLY") and "COUNT" not in parts:
            cycle = timedelta(weeks=int(parts.get("INTERVAL", 1)))
            cycles_to_skip = max(0, (since - start) // cycle - 1)
            start += cycle * cycles_to_skip
        if until := parts.get("UNTIL"):
            parts["UNTIL"] = f"{self._parse_until(until):%Y%m%dT%H%M%S}"
        rule = rrulestr(";".join(f"{name}={value}" for name, value in parts.items()), dtstart=start)
        assert isinstance(rule, rrule)
        return rule

    def _parse_until(self, until: str) -> datetime:
        """Return a rule's UNTIL in wall-clock time. A date alone includes all of that day."""
        moment = datetime.fromisoformat(until)
        if "T" in until:
            return self._wall_clock(moment)
        return datetime.combine(moment, time.max)


def _has_occurrence(rule: rrule) -> bool:
    return any(True for _ in rule)


def _repeats_too_often(rule: rrule, *, until: datetime) -> bool:
    for count, occurrence in enumerate(rule, 1):
        if occurrence >= until:
            return False
        if count > MAX_OCCURRENCES:
            return True
    return False


def _parse_rule(rule: str) -> dict[str, str]:
    """Split a rule into its named parts, and check each of them."""
    text = rule.strip().upper().removeprefix("RRULE:").rstrip(";")
    if not _RULE.fullmatch(text):
        raise ValueError(text)
    parts = dict(part.split("=") for part in text.split(";"))
    if parts.get("FREQ") not in _FREQUENCIES:
        raise InputError(f"The rule's FREQ must be one of {', '.join(_FREQUENCIES)}.")
    for name, value in parts.items():
        _check_part(name, value, frequency=parts["FREQ"])
    if "COUNT" in parts and "UNTIL" in parts:
        raise InputError("A rule ends by COUNT or by UNTIL, not both.")
    return parts


def _check_part(name: str, value: str, *, frequency: str) -> None:
    if name not in _SUPPORTED_PARTS or (name == "BYSETPOS" and frequency in ("HOURLY", "DAILY")):
        raise InputError(f"{name} is not supported in a {frequency} rule.")
    allowed = _NUMBER_RANGES.get(name)
    if allowed and any(int(number) not in allowed for number in value.split(",")):
        raise InputError(f"{name} must be from {allowed[0]} to {allowed[-1]}.")
