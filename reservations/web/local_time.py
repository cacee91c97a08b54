"""Days and times in the viewer's time zone."""

from datetime import date, datetime, time

from django.utils import timezone

from reservations.services.base.clock import instant


def start_of_day(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time()))


def from_timestamp(timestamp: float) -> datetime:
    return timezone.localtime(instant(timestamp))
