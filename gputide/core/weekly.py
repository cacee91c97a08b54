"""Weekly hours in one line, such as `Mon-Fri 19:00-08:00; Sat-Sun`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from gputide.core.errors import InputError, shown
from gputide.core.instants import WEEKDAYS, parse_clock, parse_weekday, parse_zone
from gputide.core.spans import Span, intersect, merge

_PART = re.compile(r"(?P<days>[a-z, -]*?) ?(?:(?P<start>\d[\d: apm]*?) ?- ?(?P<end>\d[\d: apm]*))?")
_ALIASES = {"": "mon-sun", "always": "mon-sun", "daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
_MAX_LENGTH = 500


@dataclass(frozen=True)
class WeeklyWindow:
    """The first occurrence in wall-clock time, and the days on which it repeats."""

    start: datetime
    end: datetime
    days: frozenset[int]

    @property
    def rrule(self) -> str:
        return "FREQ=WEEKLY;BYDAY=" + ",".join(WEEKDAYS[day][:2].upper() for day in sorted(self.days))

    def covers(self, hour: int) -> bool:
        """All of that hour of the week, which counts from Monday's first."""
        opens = self.start.hour + self.start.minute / 60
        closes = opens + (self.end - self.start) / timedelta(hours=1)
        return any(opens <= (hour - 24 * day) % (7 * 24) <= closes - 1 for day in self.days)


def parse_weekly(spec: str, today: date) -> list[WeeklyWindow]:
    """Days name the day on which a window opens. Without hours it is the whole day; without days, every day."""
    plain = spec.lower().replace("\N{EN DASH}", "-")
    parts = [" ".join(part.split()) for part in plain.split(";") if part.strip()]
    if len(spec) > _MAX_LENGTH:
        raise InputError(f"Weekly hours may have at most {_MAX_LENGTH} characters. Use fewer stretches.")
    if not parts:
        raise _unreadable(spec)
    return [_window(part, today) for part in parts]


def spell_weekly(windows: Iterable[WeeklyWindow]) -> str:
    """What `parse_weekly` reads as these."""
    parts = []
    for window in windows:
        firsts = [day for day in sorted(window.days) if day - 1 not in window.days]
        lasts = [day for day in sorted(window.days) if day + 1 not in window.days]
        runs = (dict.fromkeys(WEEKDAYS[day][:3].title() for day in run) for run in zip(firsts, lasts, strict=True))
        hours = f" {window.start:%H:%M}-{window.end:%H:%M}".replace(" 00:00-00:00", "")
        parts.append(",".join(map("-".join, runs)) + hours)
    return "; ".join(parts)


def weekly_spans(spec: str, zone_name: str, within: Span) -> list[Span]:
    """What `Recurrence` gives for these windows, for an agent, which has no dateutil."""
    zone, spans = parse_zone(zone_name), []
    for window in parse_weekly(spec, datetime.fromtimestamp(within.start, zone).date()):
        start, end = window.start.replace(tzinfo=zone), window.end.replace(tzinfo=zone)
        while start.timestamp() < within.end:
            if start.weekday() in window.days:
                spans.append(Span(start.timestamp(), end.timestamp()))
            start, end = start + timedelta(days=1), end + timedelta(days=1)
    return intersect(merge(spans), [within])


def _window(part: str, today: date) -> WeeklyWindow:
    match = _PART.fullmatch(part)
    if not match:
        raise _unreadable(part)
    days = _days(_ALIASES.get(match["days"], match["days"]))
    opens, closes = (time() if text in (None, "24:00") else parse_clock(text) for text in match.group("start", "end"))
    # Begin yesterday, so that a night already under way is lent too.
    first = min(day for n in range(-1, 6) if (day := today + timedelta(days=n)).weekday() in days)
    return WeeklyWindow(
        start=datetime.combine(first, opens),
        end=datetime.combine(first + timedelta(days=closes <= opens), closes),
        days=frozenset(days),
    )


def _days(text: str) -> set[int]:
    days: set[int] = set()
    for item in text.split(","):
        first, _, last = item.partition("-")
        start, end = parse_weekday(first.strip()), parse_weekday((last or first).strip())
        days.update((start + n) % 7 for n in range((end - start) % 7 + 1))
    return days


def _unreadable(text: str) -> InputError:
    return InputError(f"{shown(text)} is not a set of weekly hours. Write it like 'Mon-Fri 19:00-08:00; Sat-Sun'.")
