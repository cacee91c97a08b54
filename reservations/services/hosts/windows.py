"""Publishing and withdrawing lent time. Each change returns the tasks that it displaces or stops."""

import logging
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.core.cache import cache
from django.db import transaction
from django.utils import timezone

from gputide.core import ics
from gputide.core.errors import InputError, shown
from gputide.core.instants import parse_zone
from gputide.core.spans import Span
from gputide.core.units import DAY
from reservations.messages import HostMessage
from reservations.models import Host, Task, User, Window
from reservations.services.attempts import called_off_stops, displacement
from reservations.services.base import events, wakeups
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.hosts import registration
from reservations.services.notices import notifying

logger = logging.getLogger(__name__)

MAX_WINDOWS = 500
_REMINDER_SECONDS = 7 * DAY
_IMPORT_AHEAD_SECONDS = 731 * DAY
_MAX_NAMED_EVENTS = 5
_KIND_WORDS: dict[str, str] = {Window.Kind.LEND: "lent time", Window.Kind.BLACKOUT: "blackout"}
_TIME_FIELDS = {"start", "end", "rrule", "timezone"}


def create(
    actor: User,
    unlocked_host: Host,
    drafts: Sequence[Mapping[str, Any]],
    *,
    replacing: Sequence[Window] = (),
    dry_run: bool = False,
) -> tuple[list[Window], list[Task]]:
    """Add all of the windows or none. Bookings stay where both a replaced window and a new one lend the time."""
    registration.authorise(actor, unlocked_host)
    new_windows = []
    for fields in drafts:
        window = Window(host=unlocked_host, **fields)
        _validate(window)
        new_windows.append(window)
    with displacement.lock_host_for_change(unlocked_host.pk, dry_run=dry_run) as host:
        for old_window in replacing:
            _remove(actor, host, old_window)
        _add(actor, host, new_windows)
        return new_windows, _apply_to_bookings(host)


def update(
    actor: User, unlocked_window: Window, changes: Mapping[str, Any], *, dry_run: bool = False
) -> tuple[Window, list[Task]]:
    registration.authorise(actor, unlocked_window.host)
    with displacement.lock_host_for_change(unlocked_window.host_id, dry_run=dry_run) as host:
        window = host.windows.filter(pk=unlocked_window.pk).first()
        if window is None:
            raise Conflict("window_deleted", "The window has just been deleted.")
        if window.calendar and changes.keys() & _TIME_FIELDS:
            raise Conflict("imported", "Its times come from a calendar. Import that again to change them.")
        for name, value in changes.items():
            setattr(window, name, value)
        _validate(window)
        window.save()
        events.record(host, "window_changed", HostMessage.WINDOW_CHANGED(window=str(window)), actor)
        return window, _apply_to_bookings(host)


def delete(actor: User, window: Window, *, dry_run: bool = False) -> list[Task]:
    registration.authorise(actor, window.host)
    with displacement.lock_host_for_change(window.host_id, dry_run=dry_run) as host:
        _remove(actor, host, window)
        return _apply_to_bookings(host)


def read_calendar(unlocked_host: Host, data: bytes, **fields: Any) -> tuple[Window, list[str]]:
    """Return one unsaved window with a calendar file's events of the next two years, and warnings for the owner.

    This can take seconds, so call it without any lock.
    """
    registration.check_gpus(unlocked_host, fields.get("gpu_uuids"))
    now = timezone.now().timestamp()
    zone = parse_zone(fields["timezone"])
    try:
        events_ahead = ics.read(data, zone, Span(now, now + _IMPORT_AHEAD_SECONDS))
    except InputError as error:
        raise Invalid("file", str(error)) from None
    spans = events_ahead.spans
    if not spans:
        raise Invalid("file", "The calendar has no event that takes any time in the next two years.")
    start = datetime.fromtimestamp(spans[0].start, zone)
    end = datetime.fromtimestamp(spans[-1].end, zone)
    window = Window(host=unlocked_host, start=start.isoformat(), end=end.isoformat(), occurrences=spans, **fields)
    return window, _describe_skipped_events(events_ahead.titles_without_length)


def _describe_skipped_events(titles: Sequence[str]) -> list[str]:
    named_titles = titles[:_MAX_NAMED_EVENTS]
    warnings = [f"The event {shown(title)} is skipped, because it ends when it begins." for title in named_titles]
    if len(titles) > len(named_titles):
        warnings.append(f"The same goes for {len(titles) - len(named_titles):,} more.")
    return warnings


def import_calendar(actor: User, window: Window, *, dry_run: bool = False) -> list[Task]:
    """Add a window that was read from a calendar, in place of an earlier import with the same name."""
    registration.authorise(actor, window.host)
    with displacement.lock_host_for_change(window.host_id, dry_run=dry_run) as host:
        same_name = host.windows.filter(calendar=window.calendar)
        # Many programs give every export the same name, so a window of another kind is probably another calendar.
        if other := same_name.exclude(kind=window.kind).first():
            message = f"Window {other.pk} ({other.kind}) has that name. Delete it first, or give this one another name."
            raise Conflict("name_taken", message)
        same_name.delete()
        _add(actor, host, [window])
        return _apply_to_bookings(host)


def report_unreadable() -> None:
    """Tell owners of their windows that can no longer be read. They are reminded once a week."""
    for window in Window.objects.filter(calendar="").defer("occurrences"):
        problem = window.find_problem()
        if problem and cache.add(f"unreadable-window.{window.pk}", True, _REMINDER_SECONDS):
            logger.warning("Window %s of host %s is set aside. %s", window.pk, window.host_id, problem)
            code = HostMessage.WINDOW_SET_ASIDE if window.kind == Window.Kind.LEND else HostMessage.BLACKOUT_UNREADABLE
            with transaction.atomic():
                notifying.alert_owners(window.host, "problem", code(window=window.pk, cause=problem))


def _validate(window: Window) -> None:
    registration.check_gpus(window.host, window.gpu_uuids)
    recurrence = window.recurrence
    try:
        recurrence.check(timezone.now())
    except InputError as error:
        is_end_at_fault = window.first_end <= window.first_start or not window.rrule
        raise Invalid("end" if is_end_at_fault else "rrule", str(error)) from None


def _add(actor: User, host: Host, windows: Sequence[Window]) -> None:
    if host.windows.count() + len(windows) > MAX_WINDOWS:
        raise Conflict("too_many_windows", f"A host has at most {MAX_WINDOWS} windows. Delete some that are over.")
    for window in windows:
        window.save()
        events.record(
            host, "window_added", HostMessage.WINDOW_ADDED(kind=_KIND_WORDS[window.kind], window=str(window)), actor
        )


def _remove(actor: User, host: Host, window: Window) -> None:
    host.windows.filter(pk=window.pk).delete()
    events.record(
        host, "window_deleted", HostMessage.WINDOW_DELETED(kind=_KIND_WORDS[window.kind], window=str(window)), actor
    )


def _apply_to_bookings(host: Host) -> list[Task]:
    """Announce that the host's windows have changed, then displace or stop the tasks that no longer fit in them."""
    wakeups.host_changed(host, freed=True)
    now = timezone.now()
    called_off_stops.call_off_where_lent_again(host, now)
    return displacement.enforce_windows(host, now)
