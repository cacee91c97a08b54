"""Reading the times of the events in an iCalendar file. This needs the server's packages.

A separate process reads the file, because a rule can take hours to expand, and because the library remembers the time
zones that a file defines. Only that process imports the libraries.
"""

import re
import resource
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from gputide.core.errors import InputError, shown
from gputide.core.recurrence import MAX_OCCURRENCES
from gputide.core.spans import Span, intersect, merge
from gputide.core.text import decode
from gputide.core.units import DAY, HOUR

MAX_BYTES = 5 * 2**20
_MAX_SECONDS = 20
_MAX_MEMORY_BYTES = 2**30
_TIME_PROPERTIES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")
_TRIAL_HOURS = (1, 8, 64, 512, 4096)
_TOO_MANY = f"The calendar has more than {MAX_OCCURRENCES:,} events in that time, or a rule that repeats too often."


class Events(msgspec.Struct):
    spans: list[Span]
    """The time that the events cover. Events that touch or overlap give one span."""
    titles_without_length: list[str]
    """The events that end when they begin, as reminders do. They cover no time."""


def read(data: bytes, zone: ZoneInfo, within: Span) -> Events:
    """Return the events that a calendar has in `within`.

    Whole days, and times that name no zone, are taken to be in `zone`.
    """
    command = [sys.executable, "-P", "-m", __name__, zone.key, str(within.start), str(within.end)]
    try:
        process = subprocess.run(command, input=data, capture_output=True, timeout=_MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(_TOO_MANY) from None
    if process.returncode:
        raise RuntimeError(process.stderr.decode(errors="replace"))
    answer: Events | str = msgspec.json.decode(process.stdout, type=Events | str)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def _read_events(data: bytes, zone: ZoneInfo, within: Span) -> Events:
    calendar = _parse_calendar(data)
    for event in calendar.walk("VEVENT"):
        if fault := _find_fault(event, zone):
            raise InputError(f"The event {shown(_title(event))} {fault}.")
        if _is_whole_day(event["DTSTART"].dt):
            _give_at_least_one_day(event)
            _end_series_on_a_date(event, zone)
    # The library knows nothing of `zone`, so it is asked for a day more on each side.
    events = _expand_events(calendar, Span(within.start - DAY, within.end + DAY))
    spans = []
    titles_without_length = set()
    for event in events:
        if str(event.get("STATUS", "")).upper() == "CANCELLED":
            continue
        span = Span(_timestamp(event["DTSTART"].dt, zone), _timestamp(event["DTEND"].dt, zone))
        if span.start < span.end:
            spans.append(span)
        elif within.start <= span.start < within.end:
            titles_without_length.add(_title(event))
    return Events(intersect(merge(spans), [within]), sorted(titles_without_length))


def _title(event: Any) -> str:
    return str(event.get("SUMMARY") or event.get("UID") or "")


def _parse_calendar(data: bytes) -> Any:
    import icalendar

    lines = re.split(r"\r\n|\r|\n", decode(data))
    text = "\n".join(line.rstrip() for line in lines).strip()
    if not (text.upper().startswith("BEGIN:VCALENDAR") and text.upper().endswith("END:VCALENDAR")):
        raise InputError("That is not an iCalendar (.ics) file, or it is cut short.")
    return icalendar.Calendar.from_ical(text.encode())


def _expand_events(calendar: Any, within: Span) -> Any:
    """Return every occurrence of the calendar's events in `within`.

    Shorter ranges are expanded first, which finds a rule that repeats too often before all of it is expanded. The
    library's own `after` would do that too, but it takes quadratic time.
    """
    import recurring_ical_events

    query = recurring_ical_events.of(calendar)
    start = datetime.fromtimestamp(within.start, UTC)
    trial_ends = [within.start + hours * HOUR for hours in _TRIAL_HOURS]
    earlier_ends = [end for end in trial_ends if end < within.end]
    for end in [*earlier_ends, within.end]:
        events = query.between(start, datetime.fromtimestamp(end, UTC))
        if len(events) > MAX_OCCURRENCES:
            raise InputError(_TOO_MANY)
    return events


def _find_fault(event: Any, zone: ZoneInfo) -> str:
    """Say what is wrong with an event, if anything. The library would guess at these, or fail in its own words."""
    for name, _ in event.errors:
        if name in _TIME_PROPERTIES:
            return f"has a {name} that cannot be read"
    if "DTSTART" not in event:
        return "has no start"
    if "EXRULE" in event:
        return "has an EXRULE, which iCalendar no longer has"
    edges = [event[name] for name in ("DTSTART", "DTEND") if name in event]
    for edge in edges:
        if "TZID" in edge.params and isinstance(edge.dt, datetime) and not edge.dt.tzinfo:
            return f"is in the time zone {shown(edge.params['TZID'])}, which the calendar does not define"
    if _ends_before_it_starts(event, zone):
        return "ends before it starts"
    return ""


def _ends_before_it_starts(event: Any, zone: ZoneInfo) -> bool:
    if "DTEND" in event and _timestamp(event["DTEND"].dt, zone) < _timestamp(event["DTSTART"].dt, zone):
        return True
    return "DURATION" in event and event["DURATION"].dt.days < 0


def _is_whole_day(moment: date) -> bool:
    return not isinstance(moment, datetime)


def _give_at_least_one_day(event: Any) -> None:
    """A whole-day event ends on the day after its last, but some programs end a one-day event on its own day."""
    ends_on_its_day = "DTEND" in event and event["DTEND"].dt == event["DTSTART"].dt
    has_no_duration = "DURATION" in event and not event["DURATION"].dt
    if ends_on_its_day or has_no_duration:
        event.pop("DTEND", None)
        event.pop("DURATION", None)
        event.add("DURATION", timedelta(days=1))


def _end_series_on_a_date(event: Any, zone: ZoneInfo) -> None:
    """A series of whole days should end on a date, but some programs end it at a time in UTC."""
    rules = event.get("RRULE", [])
    for rule in rules if isinstance(rules, list) else [rules]:
        until = rule.get("UNTIL", [None])[0]
        if isinstance(until, datetime) and until.tzinfo:
            rule["UNTIL"] = [_last_day_of_series(until, zone)]


def _last_day_of_series(until: datetime, zone: ZoneInfo) -> date:
    """Such a time is the first or the last second of the last day, in UTC or in the zone of the calendar's author."""
    if until.time() in (time(), time(23, 59, 59)):
        return until.date()
    # The author's zone may differ from this one, so this takes the nearest midnight.
    nearest_midnight = (until.astimezone(zone) + timedelta(hours=12)).date()
    is_last_second = until.second == 59
    return nearest_midnight - timedelta(days=1) if is_last_second else nearest_midnight


def _timestamp(moment: date, zone: ZoneInfo) -> float:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=zone)
    return moment.timestamp()


def main(zone: str, start: str, end: str) -> None:
    """Read a calendar from standard input, and write its events or an error message as JSON."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    answer: Events | str
    try:
        answer = _read_events(sys.stdin.buffer.read(), ZoneInfo(zone), Span(float(start), float(end)))
    except InputError as error:
        answer = str(error)
    except MemoryError:
        answer = _TOO_MANY
    except Exception as error:  # The libraries raise many kinds of error for a bad file.
        answer = f"The calendar cannot be read: {shown(str(error))}."
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
