"""Days and times in the viewer's time zone."""

from datetime import date, datetime, time

from django.utils import timezone

from reservations.services.base.clock import instant


def start_of_day(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time()))


def from_timestamp(timestamp: float) -> datetime:
    return timezone.localtime(instant(timestamp))


def as_field_value(timestamp: float) -> str:
    """Write a time as a browser's field for a date and a time takes it."""
    return f"{from_timestamp(timestamp):%Y-%m-%dT%H:%M}"
