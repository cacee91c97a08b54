"""Points in time as people type them: ISO 8601, Slurm's `--begin` forms, `7pm` and `fri 19:00`."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_duration

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d))?)?\s*([ap]m)?")
_DAY_THEN_CLOCK = re.compile(
    r"(today|tomorrow|\d{4}-\d\d-\d\d|\d\d?/\d\d?(?:/\d\d)?|[a-z]{3,9}\b)(?:t(?=\d)|[\s-]*)(.*)"
)


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{shown(name)} is not an IANA time zone. Write it like Europe/Berlin or UTC.") from None


def parse_instant(text: str, now: datetime) -> datetime:
    """Read `text` in the zone of `now`. A time or a weekday alone is the next one to come."""
    try:
        return _parse(text.strip().lower(), now)
    except (ValueError, OverflowError):
        raise InputError(
            f"{shown(text)} is not a point in time. Write it like 19:00, 7pm, tomorrow 08:00, now+2h "
            "or 2027-03-14T19:00."
        ) from None


def _parse(spelling: str, now: datetime) -> datetime:
    if spelling == "now":
        return now
    if match := re.fullmatch(r"now\s*\+\s*(.+)", spelling):
        seconds = int(match[1]) if match[1].isdigit() else parse_duration(match[1])
        return (now.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(now.tzinfo)
    if re.fullmatch(r"\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+(z|[+-][\d:]+)?", spelling):
        instant = datetime.fromisoformat(spelling.upper())
        return instant if instant.tzinfo else instant.replace(tzinfo=now.tzinfo)
    if spelling not in _NAMED_HOURS and (match := _DAY_THEN_CLOCK.fullmatch(spelling)):
        return _on_day(match[1], parse_clock(match[2]) if match[2] else time(), now)
    instant = datetime.combine(now.date(), parse_clock(spelling), now.tzinfo)
    return instant if instant > now else instant + timedelta(days=1)


def _on_day(day: str, clock: time, now: datetime) -> datetime:
    today = datetime.combine(now.date(), clock, now.tzinfo)
    if day in ("today", "tomorrow"):
        return today + timedelta(days=day == "tomorrow")
    if "-" in day:
        return datetime.combine(date.fromisoformat(day), clock, now.tzinfo)
    if "/" in day:
        month, number, *year = (int(part) for part in day.split("/"))
        coming = now.year + ((month, number) < (now.month, now.day))
        return today.replace(year=2000 + year[0] if year else coming, month=month, day=number)
    instant = today + timedelta(days=(parse_weekday(day) - now.weekday()) % 7)
    return instant if instant > now else instant + timedelta(days=7)


def parse_clock(spelling: str) -> time:
    if spelling in _NAMED_HOURS:
        return time(_NAMED_HOURS[spelling])
    match = _CLOCK.fullmatch(spelling)
    if match and (match[2] or match[4]):
        hour, minute, second = (int(part or 0) for part in match.groups()[:3])
        if (1 <= hour <= 12 if match[4] else hour < 24) and minute < 60 and second < 60:
            return time(hour % 12 + 12 * (match[4] == "pm") if match[4] else hour, minute, second)
    raise InputError(f"{shown(spelling)} is not a time of day. Write it like 19:00 or 7pm.")


def parse_weekday(spelling: str) -> int:
    """Return 0 for Monday, from three or more letters of a day's name."""
    for number, name in enumerate(WEEKDAYS):
        if len(spelling) >= 3 and name.startswith(spelling):
            return number
    raise InputError(f"{shown(spelling)} is not a day of the week. Write it like Mon or Saturday.")


def describe_instant(instant: datetime, now: datetime) -> str:
    """Say an instant in the zone of `now`: `today 19:00 CET`, `Sat 27 Mar 08:00 CET`."""
    local = instant.astimezone(now.tzinfo)
    days = {-1: "yesterday", 0: "today", 1: "tomorrow"}
    day = days.get((local.date() - now.date()).days) or f"{local:%a} {local.day} {local:%b}"
    year = f" {local.year}" if abs(local - now) > timedelta(days=180) else ""
    clock = f"{local:%H:%M:%S}" if abs(local - now) < timedelta(minutes=10) else f"{local:%H:%M}"
    return f"{day}{year} {clock} {local:%Z}"
