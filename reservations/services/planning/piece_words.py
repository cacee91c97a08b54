"""Saying in a quote how a task would be paused."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.conf import settings

from gputide.core.units import counted, describe_duration

_EVENING_HOUR = 16
_LONGEST_NIGHT = timedelta(hours=16)


def explain_pauses(total_seconds: float, pieces: Sequence[tuple[datetime, datetime]]) -> str:
    """`pieces` has the start and the end of each."""
    noun = "night" if all(_is_night(start, end) for start, end in pieces) else "piece"
    length = f"It takes {describe_duration(total_seconds)}, over {counted(len(pieces), noun)}."
    return f"{length} In between it is paused on its host, so it need not save anything."


def _is_night(start: datetime, end: datetime) -> bool:
    return start.astimezone(settings.SITE_ZONE).hour >= _EVENING_HOUR and end - start <= _LONGEST_NIGHT
