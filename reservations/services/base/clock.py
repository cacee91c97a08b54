"""Between the database's datetimes and the Unix seconds of the scheduler and the wire protocol."""

from datetime import UTC, datetime, timedelta


def instant(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def floored(moment: datetime, step_seconds: int) -> datetime:
    return instant(moment.timestamp() // step_seconds * step_seconds)
