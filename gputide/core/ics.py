"""The times of the events in an iCalendar file. It needs the server's packages.

A process of its own reads it, since a rule can take hours to expand, and the library remembers a file's zones.
"""

import re
import resource
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from gputide.core.errors import InputError, shown
from gputide.core.recurrence import MAX_OCCURRENCES
from gputide.core.spans import Span, intersect, merge
from gputide.core.text import decode
from gputide.core.units import DAY, HOUR

MAX_BYTES = 5 * 2**20
_MAX_SECONDS, _MAX_MEMORY_BYTES = 20, 2**30
_TIMES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")
_TOO_MANY = f"The calendar has more than {MAX_OCCURRENCES:,} events in that time, or a rule that repeats too often."


def read(data: bytes, zone: ZoneInfo, within: Span) -> list[Span]:
    """Whole days, and times that name no zone, are taken to be in `zone`. Events that touch or overlap are one."""
    command = [sys.executable, "-P", "-m", __name__, zone.key, *map(str, within)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=_MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(_TOO_MANY) from None
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    answer: list[Span] | str = msgspec.json.decode(done.stdout, type=list[Span] | str)
    if isinstance(answer, str):
        raise InputError(answer)
    return answer


def _spans(data: bytes, zone: ZoneInfo, within: Span) -> list[Span]:
    import icalendar
    import recurring_ical_events

    def instant(moment: date) -> float:
        exact = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return (exact if exact.tzinfo else exact.replace(tzinfo=zone)).timestamp()

    text = "\n".join(line.rstrip() for line in re.split(r"\r\n|\r|\n", decode(data))).strip()
    if not (text.upper().startswith("BEGIN:VCALENDAR") and text.upper().endswith("END:VCALENDAR")):
        raise InputError("That is not an iCalendar (.ics) file, or it is cut short.")
    calendar = icalendar.Calendar.from_ical(text.encode())
    for event in calendar.walk("VEVENT"):
        if fault := _fault(event, instant):
            raise InputError(f"The event {shown(str(event.get('SUMMARY') or event.get('UID') or ''))} {fault}.")
    # A day more on each side, since the library knows nothing of `zone`. Its own `after` takes quadratic time, so
    # the range grows in a few steps, which finds a rule that repeats too often before all of it is expanded.
    query, first, last = recurring_ical_events.of(calendar), within.start - DAY, within.end + DAY
    for end in sorted({*(min(first + HOUR * 8**power, last) for power in range(5)), last}):
        events = query.between(datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(end, UTC))
        if len(events) > MAX_OCCURRENCES:
            raise InputError(_TOO_MANY)
    kept = (event for event in events if str(event.get("STATUS", "")).upper() != "CANCELLED")
    spans = [Span(instant(event["DTSTART"].dt), instant(event["DTEND"].dt)) for event in kept]
    return intersect(merge(spans), [within])


def _fault(event: Any, instant: Callable[[date], float]) -> str:
    """The library would guess at these, or fail in its own words."""
    if broken := next((name for name, _ in event.errors if name in _TIMES), None):
        return f"has a {broken} that cannot be read"
    if "DTSTART" not in event:
        return "has no start"
    if "EXRULE" in event:
        return "has an EXRULE, which iCalendar no longer has"
    for edge in (event[name] for name in ("DTSTART", "DTEND") if name in event):
        if "TZID" in edge.params and isinstance(edge.dt, datetime) and not edge.dt.tzinfo:
            return f"is in the time zone {shown(edge.params['TZID'])}, which the calendar does not define"
    is_reversed = "DTEND" in event and instant(event["DTEND"].dt) < instant(event["DTSTART"].dt)
    return "ends before it starts" if is_reversed or ("DURATION" in event and event["DURATION"].dt.days < 0) else ""


def main(zone: str, start: str, end: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    try:
        answer: object = _spans(sys.stdin.buffer.read(), ZoneInfo(zone), Span(float(start), float(end)))
    except InputError as error:
        answer = str(error)
    except MemoryError:
        answer = _TOO_MANY
    except Exception as error:  # the libraries have no one error for a bad file
        answer = f"The calendar cannot be read: {shown(str(error))}."
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
