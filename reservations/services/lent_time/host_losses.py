"""A host's record of being taken away in lent time without warning, by its owner or by a failure."""

from datetime import datetime, timedelta

import scheduler
from gputide.core.spans import Span, merge, reach
from reservations.models import Host
from reservations.services.lent_time import availability

_REMEMBERED = timedelta(days=60)
_ONE_INCIDENT_SECONDS = 600


def note(locked_host: Host, now: datetime) -> None:
    """The caller saves the host. Outside lent time nothing is lost, so nothing is noted."""
    host, instant = locked_host, now.timestamp()
    is_new = not host.losses or instant - host.losses[-1] > _ONE_INCIDENT_SECONDS
    if is_new and reach(_lent(host, Span(instant, instant + 1)), instant) > instant:
        host.losses = [*_recent(host, now), instant]


def per_day(host: Host, now: datetime) -> float:
    """Of lent time, going by the windows that the host has now."""
    if not (recent := _recent(host, now)):
        return 0
    watched = _lent(host, Span(max(host.created_at, now - _REMEMBERED).timestamp(), now.timestamp()))
    return scheduler.losses_per_day(len(recent), sum(span.end - span.start for span in watched))


def _recent(host: Host, now: datetime) -> list[float]:
    return [instant for instant in host.losses if instant > (now - _REMEMBERED).timestamp()]


def _lent(host: Host, within: Span) -> list[Span]:
    by_gpu = availability.published(host, [gpu.uuid for gpu in host.gpus.all()], within)
    return merge(span for spans in by_gpu.values() for span in spans)
