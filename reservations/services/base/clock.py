"""Converting between the database's datetimes and the Unix seconds of the scheduler and the wire protocol."""

from datetime import UTC, datetime, timedelta


def instant(unix_seconds: float) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)


def seconds(count: float) -> timedelta:
    return timedelta(seconds=count)


def round_down(moment: datetime, step_seconds: int) -> datetime:
    """Round a moment down to a multiple of `step_seconds`, counted in UTC."""
    whole_steps = moment.timestamp() // step_seconds
    return instant(whole_steps * step_seconds)
