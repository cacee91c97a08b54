"""Points in time as people type them: ISO 8601, Slurm's `--begin` forms, `7pm` and `fri 19:00`."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gputide.core.errors import InputError, shown
from gputide.core.units import parse_duration

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}  # These are Slurm's names.
_NAMED_DAYS = {-1: "yesterday", 0: "today", 1: "tomorrow"}
_CLOCK = re.compile(r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?\s*(?P<am_or_pm>[ap]m)?")
_NOW_PLUS = re.compile(r"now\s*\+\s*(?P<delay>.+)")
_ISO_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+(z|[+-][\d:]+)?")
_DAY_THEN_CLOCK = re.compile(
    r"(?P<day>today|tomorrow|\d{4}-\d\d-\d\d|\d\d?/\d\d?(?:/\d\d)?|[a-z]{3,9}\b)(?:t(?=\d)|[\s-]*)(?P<clock>.*)"
)
_SHOW_YEAR_BEYOND = timedelta(days=180)
_SHOW_SECONDS_WITHIN = timedelta(minutes=10)


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{shown(name)} is not an IANA time zone. Write it like Europe/Berlin or UTC.") from None


def parse_instant(text: str, now: datetime) -> datetime:
    """Read `text` in the zone of `now`. A time or a weekday alone means the next one to come."""
    try:
        return _parse_spelling(text.strip().lower(), now)
    except (ValueError, OverflowError):
        raise InputError(
            f"{shown(text)} is not a point in time. Write it like 19:00, 7pm, tomorrow 08:00, now+2h "
            "or 2027-03-14T19:00."
        ) from None


def parse_end(text: str, start: datetime, now: datetime) -> datetime:
    """Read the end of a period. A time or a weekday alone means the first one after `start`."""
    counts_from_now = text.strip().lower().startswith(("now", "today", "tomorrow"))
    return parse_instant(text, now if counts_from_now else max(start.astimezone(now.tzinfo), now))


def _parse_spelling(spelling: str, now: datetime) -> datetime:
    if spelling == "now":
        return now
    if match := _NOW_PLUS.fullmatch(spelling):
        return _after_delay(match["delay"], now)
    if _ISO_DATE_AND_TIME.fullmatch(spelling):
        instant = datetime.fromisoformat(spelling.upper())
        return instant if instant.tzinfo else instant.replace(tzinfo=now.tzinfo)
    match = _DAY_THEN_CLOCK.fullmatch(spelling)
    if match and spelling not in _NAMED_HOURS:
        clock = parse_clock(match["clock"]) if match["clock"] else time()
        return _on_day(match["day"], clock, now)
    instant = datetime.combine(now.date(), parse_clock(spelling), now.tzinfo)
    return instant if instant > now else instant + timedelta(days=1)


def _after_delay(delay: str, now: datetime) -> datetime:
    """Add a delay to `now`. A bare number is seconds here, as in Slurm's `--begin`."""
    seconds = int(delay) if delay.isdigit() else parse_duration(delay)
    later = now.astimezone(UTC) + timedelta(seconds=seconds)  # In UTC, a clock change cannot distort the sum.
    return later.astimezone(now.tzinfo)


def _on_day(day: str, clock: time, now: datetime) -> datetime:
    today = datetime.combine(now.date(), clock, now.tzinfo)
    if day == "today":
        return today
    if day == "tomorrow":
        return today + timedelta(days=1)
    if "-" in day:
        return datetime.combine(date.fromisoformat(day), clock, now.tzinfo)
    if "/" in day:
        return datetime.combine(_parse_american_date(day, now.date()), clock, now.tzinfo)
    days_ahead = (parse_weekday(day) - now.weekday()) % 7
    instant = today + timedelta(days=days_ahead)
    return instant if instant > now else instant + timedelta(weeks=1)


def _parse_american_date(text: str, today: date) -> date:
    """Read Slurm's `MM/DD[/YY]`. Without a year, it is the next such date from today on."""
    month, day, *short_year = (int(part) for part in text.split("/"))
    if short_year:
        return date(2000 + short_year[0], month, day)
    has_passed = (month, day) < (today.month, today.day)
    year = today.year + 1 if has_passed else today.year
    return date(year, month, day)


def parse_clock(spelling: str) -> time:
    """Read a time of day such as `19:00`, `7pm` or `noon`. A bare number is refused."""
    if spelling in _NAMED_HOURS:
        return time(_NAMED_HOURS[spelling])
    match = _CLOCK.fullmatch(spelling)
    if not match or not (match["minute"] or match["am_or_pm"]):
        raise _not_a_clock(spelling)
    hour = int(match["hour"])
    minute = int(match["minute"] or 0)
    second = int(match["second"] or 0)
    valid_hours = range(1, 13) if match["am_or_pm"] else range(24)
    if hour not in valid_hours or minute >= 60 or second >= 60:
        raise _not_a_clock(spelling)
    if match["am_or_pm"] == "am":
        hour = hour % 12
    elif match["am_or_pm"] == "pm":
        hour = hour % 12 + 12
    return time(hour, minute, second)


def _not_a_clock(spelling: str) -> InputError:
    return InputError(f"{shown(spelling)} is not a time of day. Write it like 19:00 or 7pm.")


def parse_weekday(spelling: str) -> int:
    """Read three or more letters of a day's name, and return its number. Monday is 0."""
    for number, name in enumerate(WEEKDAYS):
        if len(spelling) >= 3 and name.startswith(spelling):
            return number
    raise InputError(f"{shown(spelling)} is not a day of the week. Write it like Mon or Saturday.")


def describe_instant(instant: datetime, now: datetime) -> str:
    """Put an instant into words in the zone of `now`: `today 19:00 CET`, `Sat 27 Mar 08:00 CET`."""
    local = instant.astimezone(now.tzinfo)
    days_ahead = (local.date() - now.date()).days
    distance = abs(local - now)
    day = _NAMED_DAYS.get(days_ahead) or f"{local:%a} {local.day} {local:%b}"
    year = f" {local.year}" if distance > _SHOW_YEAR_BEYOND else ""
    clock = f"{local:%H:%M:%S}" if distance < _SHOW_SECONDS_WITHIN else f"{local:%H:%M}"
    return f"{day}{year} {clock} {local:%Z}"
