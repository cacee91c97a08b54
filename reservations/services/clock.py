"""Between the database's datetimes and the Unix seconds of the scheduler and the wire protocol."""

from datetime import UTC, datetime, timedelta

from django.conf import settings


def instant(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def spoken(moment: datetime) -> str:
    """For a message that is read later, by someone whose own zone is not known."""
    local = moment.astimezone(settings.SITE_ZONE)
    return f"{local:%a} {local.day} {local:%b %Y %H:%M %Z}"
