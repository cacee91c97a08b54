"""Weekly hours in one line, such as `Mon-Fri 19:00-08:00; Sat-Sun`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from gputide.core.errors import InputError, shown
from gputide.core.instants import WEEKDAYS, parse_clock, parse_weekday, parse_zone
from gputide.core.spans import Span, intersect, merge

_WINDOW = re.compile(r"(?P<days>[a-z, -]*?) ?(?:(?P<start>\d[\d: apm]*?) ?- ?(?P<end>\d[\d: apm]*))?")
_DAY_ALIASES = {"": "mon-sun", "always": "mon-sun", "daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
_MAX_CHARACTERS = 500
_HOURS_PER_WEEK = 7 * 24


@dataclass(frozen=True)
class WeeklyWindow:
    """A window's first occurrence in wall-clock time, and the days on which it repeats. Monday is day 0."""

    start: datetime
    end: datetime
    days: frozenset[int]

    @property
    def rrule(self) -> str:
        day_codes = [WEEKDAYS[day][:2].upper() for day in sorted(self.days)]
        return "FREQ=WEEKLY;BYDAY=" + ",".join(day_codes)

    def covers(self, hour: int) -> bool:
        """Return whether the window is open for all of an hour of the week. Hour 0 begins on Monday at 00:00."""
        opening_hour = self.start.hour + self.start.minute / 60
        closing_hour = opening_hour + (self.end - self.start) / timedelta(hours=1)
        for day in self.days:
            hours_into_day = (hour - 24 * day) % _HOURS_PER_WEEK
            if opening_hour <= hours_into_day <= closing_hour - 1:
                return True
        return False


def parse_weekly(spec: str, today: date) -> list[WeeklyWindow]:
    """Read weekly hours as one window for each part between semicolons.

    A part's days are those on which the window opens. Without hours it lasts the whole day, and without days it opens
    on every day.
    """
    if len(spec) > _MAX_CHARACTERS:
        raise InputError(f"Weekly hours may have at most {_MAX_CHARACTERS} characters. Use fewer stretches.")
    spelling = spec.lower().replace("\N{EN DASH}", "-")
    parts = [" ".join(part.split()) for part in spelling.split(";") if part.strip()]
    if not parts:
        raise _not_weekly_hours(spec)
    return [_parse_window(part, today) for part in parts]


def spell_weekly(windows: Iterable[WeeklyWindow]) -> str:
    """Write windows as the line that `parse_weekly` reads."""
    return "; ".join(_spell_window(window) for window in windows)


def weekly_spans(spec: str, zone_name: str, within: Span) -> list[Span]:
    """Return the time in `within` that weekly hours cover.

    `Recurrence` gives the same for these windows, but it needs dateutil, which the agent does not import.
    """
    zone = parse_zone(zone_name)
    first_day = datetime.fromtimestamp(within.start, zone).date()
    spans = []
    for window in parse_weekly(spec, first_day):
        start = window.start.replace(tzinfo=zone)
        end = window.end.replace(tzinfo=zone)
        while start.timestamp() < within.end:
            if start.weekday() in window.days:
                spans.append(Span(start.timestamp(), end.timestamp()))
            start += timedelta(days=1)
            end += timedelta(days=1)
    return intersect(merge(spans), [within])


def _parse_window(part: str, today: date) -> WeeklyWindow:
    match = _WINDOW.fullmatch(part)
    if not match:
        raise _not_weekly_hours(part)
    days = _parse_days(match["days"])
    opens = _parse_edge(match["start"])
    closes = _parse_edge(match["end"])
    # The search begins yesterday, so that a night that is already under way is lent too.
    opening_day = today - timedelta(days=1)
    while opening_day.weekday() not in days:
        opening_day += timedelta(days=1)
    closing_day = opening_day if opens < closes else opening_day + timedelta(days=1)
    return WeeklyWindow(
        start=datetime.combine(opening_day, opens),
        end=datetime.combine(closing_day, closes),
        days=frozenset(days),
    )


def _parse_edge(text: str | None) -> time:
    """Read the time at which a window opens or closes. It is midnight if none is given."""
    if text is None or text == "24:00":
        return time()
    return parse_clock(text)


def _parse_days(text: str) -> set[int]:
    """Read days such as `tue,thu` or `weekends`. A range such as `fri-mon` may wrap around the week's end."""
    days: set[int] = set()
    for item in _DAY_ALIASES.get(text, text).split(","):
        first_name, _, last_name = item.partition("-")
        first = parse_weekday(first_name.strip())
        last = parse_weekday(last_name.strip()) if last_name else first
        day_count = (last - first) % 7 + 1
        days.update((first + offset) % 7 for offset in range(day_count))
    return days


def _spell_window(window: WeeklyWindow) -> str:
    days = _spell_days(window.days)
    hours = f"{window.start:%H:%M}-{window.end:%H:%M}"
    return days if hours == "00:00-00:00" else f"{days} {hours}"


def _spell_days(days: frozenset[int]) -> str:
    """Write consecutive days as a range: `Mon-Wed,Fri`."""
    names = [name[:3].title() for name in WEEKDAYS]
    firsts = [day for day in sorted(days) if day - 1 not in days]
    lasts = [day for day in sorted(days) if day + 1 not in days]
    ranges = [
        names[first] if first == last else f"{names[first]}-{names[last]}"
        for first, last in zip(firsts, lasts, strict=True)
    ]
    return ",".join(ranges)


def _not_weekly_hours(text: str) -> InputError:
    return InputError(f"{shown(text)} is not a set of weekly hours. Write it like 'Mon-Fri 19:00-08:00; Sat-Sun'.")
