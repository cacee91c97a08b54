"""Publishing and withdrawing lent time. Each change returns the tasks that it displaces or stops."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.utils import timezone

from gputide.core import ics
from gputide.core.errors import InputError
from gputide.core.instants import parse_zone
from gputide.core.spans import Span
from gputide.core.units import DAY
from reservations.messages import HostMessage
from reservations.models import Host, Task, User, Window
from reservations.services.attempts import displacement
from reservations.services.base import events, wakeups
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.hosts import registration

MAX_WINDOWS = 500
_IMPORTED_SECONDS = 731 * DAY


def create(
    actor: User,
    seen: Host,
    drafts: Sequence[Mapping[str, Any]],
    *,
    replacing: Sequence[Window] = (),
    dry_run: bool = False,
) -> tuple[list[Window], list[Task]]:
    """Add all of the windows or none. Time that both they and those that they replace lend stays booked."""
    registration.authorise(actor, seen)
    windows = [_checked(Window(host=seen, **fields)) for fields in drafts]
    with displacement.changing(seen.pk, dry_run=dry_run) as host:
        for window in replacing:
            _remove(actor, host, window)
        _add(actor, host, windows)
        return windows, _settle(host)


def read_calendar(seen: Host, data: bytes, **fields: Any) -> Window:
    """Its events of the next two years, as one window. That can take seconds, so no lock should be held."""
    registration.check_gpus(seen, fields.get("gpu_uuids"))
    now, zone = timezone.now().timestamp(), parse_zone(fields["timezone"])
    try:
        spans = ics.read(data, zone, Span(now, now + _IMPORTED_SECONDS))
    except InputError as error:
        raise Invalid("file", str(error)) from None
    if not spans:
        raise Invalid("file", "The calendar has no event that takes any time in the next two years.")
    start, end = (datetime.fromtimestamp(edge, zone).isoformat() for edge in (spans[0].start, spans[-1].end))
    return Window(host=seen, start=start, end=end, occurrences=spans, **fields)


def import_calendar(actor: User, window: Window, *, dry_run: bool = False) -> list[Task]:
    """In place of the last that had the same name."""
    registration.authorise(actor, window.host)
    with displacement.changing(window.host_id, dry_run=dry_run) as host:
        earlier = host.windows.filter(calendar=window.calendar)
        if other := earlier.exclude(kind=window.kind).first():  # many programs give every export the same name
            message = f"Window {other.pk} ({other.kind}) has that name. Delete it first, or give this one another name."
            raise Conflict("name_taken", message)
        earlier.delete()
        _add(actor, host, [window])
        return _settle(host)


def _add(actor: User, host: Host, windows: Sequence[Window]) -> None:
    if host.windows.count() + len(windows) > MAX_WINDOWS:
        raise Conflict("too_many_windows", f"A host has at most {MAX_WINDOWS} windows. Delete some that are over.")
    for window in windows:
        window.save()
        events.record(host, "window_added", HostMessage.WINDOW_ADDED(kind=str(window.kind), window=str(window)), actor)


def _remove(actor: User, host: Host, window: Window) -> None:
    host.windows.filter(pk=window.pk).delete()
    events.record(host, "window_deleted", HostMessage.WINDOW_DELETED(kind=str(window.kind), window=str(window)), actor)


def update(
    actor: User, seen: Window, changes: Mapping[str, Any], *, dry_run: bool = False
) -> tuple[Window, list[Task]]:
    registration.authorise(actor, seen.host)
    with displacement.changing(seen.host_id, dry_run=dry_run) as host:
        window = host.windows.filter(pk=seen.pk).first()
        if window is None:
            raise Conflict("window_deleted", "The window has just been deleted.")
        if window.calendar and changes.keys() & {"start", "end", "rrule", "timezone"}:
            raise Conflict("imported", "Its times come from a calendar. Import that again to change them.")
        for name, value in changes.items():
            setattr(window, name, value)
        _checked(window).save()
        events.record(host, "window_changed", HostMessage.WINDOW_CHANGED(window=str(window)), actor)
        return window, _settle(host)


def delete(actor: User, window: Window, *, dry_run: bool = False) -> list[Task]:
    registration.authorise(actor, window.host)
    with displacement.changing(window.host_id, dry_run=dry_run) as host:
        _remove(actor, host, window)
        return _settle(host)


def _checked(window: Window) -> Window:
    registration.check_gpus(window.host, window.gpu_uuids)
    try:
        window.recurrence.check(timezone.now())
    except InputError as error:
        raise Invalid(
            "end" if window.first_end <= window.first_start or not window.rrule else "rrule", str(error)
        ) from None
    return window


def _settle(host: Host) -> list[Task]:
    wakeups.host_changed(host, freed=True)
    return displacement.enforce_windows(host, timezone.now())
