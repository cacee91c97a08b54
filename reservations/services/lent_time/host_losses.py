"""Counting how often a host is taken away in lent time without warning, by its owner or by a failure."""

from datetime import datetime, timedelta
from itertools import chain

import scheduler
from gputide.core.spans import Span, merge, reach
from reservations.models import Host
from reservations.services.lent_time import availability

_REMEMBER_FOR = timedelta(days=60)
# A loss that follows the last one this closely counts as the same incident.
_SAME_INCIDENT_SECONDS = 600


def record(locked_host: Host, now: datetime) -> None:
    """Record that the host was lost just now, unless none of its GPUs was lent. The caller saves the host."""
    moment = now.timestamp()
    if locked_host.losses and moment - locked_host.losses[-1] <= _SAME_INCIDENT_SECONDS:
        return
    lent = _lent_on_any_gpu(locked_host, Span(moment, moment + 1))
    if reach(lent, moment) > moment:
        locked_host.losses = [*_recent_losses(locked_host, now), moment]


def per_day(host: Host, now: datetime) -> float:
    """Return the host's losses per day of lent time. Past lent time is taken from the windows that it has now."""
    losses = _recent_losses(host, now)
    if not losses:
        return 0
    since = max(host.created_at, now - _REMEMBER_FOR)
    lent = _lent_on_any_gpu(host, Span(since.timestamp(), now.timestamp()))
    lent_seconds = sum(span.end - span.start for span in lent)
    return scheduler.losses_per_day(len(losses), lent_seconds)


def _recent_losses(host: Host, now: datetime) -> list[float]:
    since = (now - _REMEMBER_FOR).timestamp()
    return [lost_at for lost_at in host.losses if lost_at > since]


def _lent_on_any_gpu(host: Host, within: Span) -> list[Span]:
    uuids = [gpu.uuid for gpu in host.gpus.all()]
    spans_by_gpu = availability.published(host, uuids, within)
    return merge(chain.from_iterable(spans_by_gpu.values()))
