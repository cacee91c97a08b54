"""Saying in a quote how a task would be paused."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.conf import settings

from gputide.core.units import counted, describe_duration

_EVENING_HOUR = 16
_LONGEST_NIGHT = timedelta(hours=16)


def explain_pauses(total_seconds: float, pieces: Sequence[tuple[datetime, datetime]]) -> str:
    """`pieces` has the start and the end of each."""
    days = {start.astimezone(settings.SITE_ZONE).date() for start, _ in pieces}
    is_one_a_night = len(days) == len(pieces) and all(_is_night(start, end) for start, end in pieces)
    noun = "night" if is_one_a_night else "piece"
    length = f"It takes {describe_duration(total_seconds)}, over {counted(len(pieces), noun)}."
    return f"{length} In between it is paused on its host, so it need not save anything."


def _is_night(start: datetime, end: datetime) -> bool:
    return start.astimezone(settings.SITE_ZONE).hour >= _EVENING_HOUR and end - start <= _LONGEST_NIGHT
