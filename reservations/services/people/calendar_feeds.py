"""Private calendars. A calendar program cannot sign in, so the address itself is the secret."""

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

_PAST, _AHEAD = timedelta(days=30), timedelta(days=60)
_MAX_RESERVATIONS = 2000


@transaction.atomic
def make(user: User, subject: str) -> str:
    """Return its path. The one that the user had before stops working."""
    key = new_secret("feed")
    user.feeds.update_or_create(subject=subject, defaults={"digest": digest(key)})
    events.audit(user, "feed_made", AuditMessage.FEED_MADE(subject=str(subject)))
    return reverse("feed", args=[key])


@transaction.atomic
def revoke(user: User, subject: str) -> None:
    if user.feeds.filter(subject=subject).delete()[0]:
        events.audit(user, "feed_revoked", AuditMessage.FEED_REVOKED(subject=str(subject)))


def find(key: str) -> Feed | None:
    return Feed.objects.filter(digest=digest(key), user__is_active=True).first()


def render(feed: Feed) -> bytes:
    now, calendar = timezone.now(), icalendar.Calendar()
    headers = {"prodid": "-//gputide//EN", "version": "2.0", "x-wr-calname": f"gputide: my {feed.subject}"}
    for name, value in headers.items():
        calendar.add(name, value)
    for event in (_of_tasks if feed.subject == Feed.Subject.TASKS else _of_hosts)(feed.user, now):
        calendar.add_component(event)
    return bytes(calendar.to_ical())


def _of_tasks(user: User, now: datetime) -> Iterator[icalendar.Event]:
    for row in _recent(Reservation.objects.filter(user=user, is_standby=False), now):
        event = _of_reservation(row, str(row.task)[:200], now)
        event.add("description", _text(str(row.task.message)))
        if settings.PUBLIC_URL:
            event.add("url", settings.PUBLIC_URL + reverse("task", args=[row.task_id]))
        yield event


def _of_hosts(user: User, now: datetime) -> Iterator[icalendar.Event]:
    """Who and when, but as everywhere not what."""
    hosts = access.owned_hosts(user).filter(removed_at=None)
    for host in hosts.prefetch_related("gpus", "windows", "reclaims"):
        today = now.replace(hour=0, minute=0, second=0, microsecond=0)
        for stretch in availability.stretches(host, today, today + _AHEAD):
            uid = f"{host.pk}-{stretch.start:%Y%m%dT%H%M%S}-{''.join(stretch.gpu_uuids[:1])}"
            title = f"{host.name} lends {counted(len(stretch.gpu_uuids), 'GPU')}"
            yield _event(uid, title, host.name, stretch.start, stretch.end, now)
    for row in _recent(Reservation.objects.filter(host__in=hosts), now):
        yield _of_reservation(row, f"{row.user} on {counted(len(row.gpu_uuids), 'GPU')}", now)


def _recent(rows: QuerySet[Reservation], now: datetime) -> QuerySet[Reservation]:
    recent = rows.filter(ends_at__gt=now - _PAST).select_related(*Reservation.TASK_DETAILS, "host", "user")
    return recent.order_by("-starts_at")[:_MAX_RESERVATIONS]


def _of_reservation(row: Reservation, title: str, now: datetime) -> icalendar.Event:
    """Known by task and attempt, so that a booking that moves stays the same event."""
    uid, start = f"{row.task_id}-{row.attempt or row.task.attempt + 1}", row.started_at or row.starts_at
    return _event(uid, title, row.host.name, start, row.ended_at or row.reserved_until, now)


def _event(uid: str, title: str, place: str, start: datetime, end: datetime, now: datetime) -> icalendar.Event:
    event = icalendar.Event()
    texts = {"uid": f"{uid}@gputide", "summary": title, "location": place, "transp": "TRANSPARENT"}
    times = {"dtstamp": now, "dtstart": start, "dtend": max(end, start + timedelta(seconds=1))}
    for name, value in ({name: _text(text) for name, text in texts.items()} | times).items():
        event.add(name, value)
    return event


def _text(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
