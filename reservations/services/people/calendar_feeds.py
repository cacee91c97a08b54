"""Private calendars of a user's tasks or hosts. A calendar program cannot sign in, so the address is the secret."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import icalendar
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from gputide.core.units import counted
from reservations import access
from reservations.messages import AuditMessage
from reservations.models import Feed, Reservation, User
from reservations.services.base import events
from reservations.services.lent_time import availability
from reservations.services.people.tokens import digest, new_secret

_RESERVATIONS_LOOK_BACK = timedelta(days=30)
_LENT_TIME_LOOK_AHEAD = timedelta(days=60)
_MAX_RESERVATIONS = 2000
_MAX_TITLE_CHARACTERS = 200


@transaction.atomic
def make(user: User, subject: str) -> str:
    """Make a feed, and return its path. The user's earlier feed of the same subject stops working."""
    key = new_secret("feed")
    user.feeds.update_or_create(subject=subject, defaults={"digest": digest(key)})
    events.audit(user, "feed_made", AuditMessage.FEED_MADE(subject=str(subject)))
    return reverse("feed", args=[key])


@transaction.atomic
def revoke(user: User, subject: str) -> None:
    deleted_count, _ = user.feeds.filter(subject=subject).delete()
    if deleted_count:
        events.audit(user, "feed_revoked", AuditMessage.FEED_REVOKED(subject=str(subject)))


def find(key: str) -> Feed | None:
    return Feed.objects.filter(digest=digest(key), user__is_active=True).first()


def render(feed: Feed) -> bytes:
    """Return a feed as an iCalendar file."""
    now = timezone.now()
    calendar = icalendar.Calendar()
    calendar.add("prodid", "-//gputide//EN")
    calendar.add("version", "2.0")
    calendar.add("x-wr-calname", f"gputide: my {feed.subject}")
    list_events = _task_events if feed.subject == Feed.Subject.TASKS else _host_events
    for event in list_events(feed.user, now):
        calendar.add_component(event)
    return bytes(calendar.to_ical())


def _task_events(user: User, now: datetime) -> Iterator[icalendar.Event]:
    guaranteed = Reservation.objects.filter(user=user, is_standby=False)
    for reservation in _recent_and_coming(guaranteed, now):
        title = str(reservation.task)[:_MAX_TITLE_CHARACTERS]
        event = _reservation_event(reservation, title, now)
        event.add("description", _printable(str(reservation.task.message)))
        if settings.PUBLIC_URL:
            event.add("url", settings.PUBLIC_URL + reverse("task", args=[reservation.task_id]))
        yield event


def _host_events(user: User, now: datetime) -> Iterator[icalendar.Event]:
    """Yield the lent time and bookings of the user's hosts. An owner sees who has booked, but not what they run."""
    hosts = access.owned_hosts(user).filter(removed_at=None)
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    for host in hosts.prefetch_related("gpus", "windows", "reclaims"):
        for stretch in availability.stretches(host, today, today + _LENT_TIME_LOOK_AHEAD):
            first_gpu_uuid = stretch.gpu_uuids[0] if stretch.gpu_uuids else ""
            yield _build_event(
                uid=f"{host.pk}-{stretch.start:%Y%m%dT%H%M%S}-{first_gpu_uuid}",
                title=f"{host.name} lends {counted(len(stretch.gpu_uuids), 'GPU')}",
                place=host.name,
                start=stretch.start,
                end=stretch.end,
                now=now,
            )
    for reservation in _recent_and_coming(Reservation.objects.filter(host__in=hosts), now):
        title = f"{reservation.user} on {counted(len(reservation.gpu_uuids), 'GPU')}"
        yield _reservation_event(reservation, title, now)


def _recent_and_coming(reservations: QuerySet[Reservation], now: datetime) -> QuerySet[Reservation]:
    shown = reservations.filter(ends_at__gt=now - _RESERVATIONS_LOOK_BACK)
    return shown.select_related(*Reservation.TASK_DETAILS, "host", "user").order_by("-starts_at")[:_MAX_RESERVATIONS]


def _reservation_event(reservation: Reservation, title: str, now: datetime) -> icalendar.Event:
    """The event's id is made of the task and the attempt, so that a booking that moves stays the same event."""
    # A reservation gets its number only when it is granted. Until then, it is the task's next attempt.
    attempt_number = reservation.attempt or reservation.task.attempt + 1
    return _build_event(
        uid=f"{reservation.task_id}-{attempt_number}",
        title=title,
        place=reservation.host.name,
        start=reservation.started_at or reservation.starts_at,
        end=reservation.ended_at or reservation.reserved_until,
        now=now,
    )


def _build_event(*, uid: str, title: str, place: str, start: datetime, end: datetime, now: datetime) -> icalendar.Event:
    event = icalendar.Event()
    event.add("uid", _printable(f"{uid}@gputide"))
    event.add("summary", _printable(title))
    event.add("location", _printable(place))
    event.add("transp", "TRANSPARENT")  # The event does not make its reader look busy.
    event.add("dtstamp", now)
    event.add("dtstart", start)
    event.add("dtend", max(end, start + timedelta(seconds=1)))
    return event


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
