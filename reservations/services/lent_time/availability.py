"""Lent time: windows, less blackouts and reclaims."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from math import inf

from django.conf import settings

from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.spans import Span, intersect, merge, subtract
from gputide.core.units import DAY
from gputide.core.weekly import weekly_spans
from reservations.models import Host, Reservation, Window
from reservations.services.base.clock import instant
from reservations.services.base.errors import Invalid

_MAX_RANGE = timedelta(days=366)


@dataclass(frozen=True)
class Stretch:
    start: datetime
    end: datetime
    gpu_uuids: list[str]
    open_ended: bool


def planning_range(now: datetime) -> Span:
    """Far enough for the longest task to start at the horizon."""
    return Span(now.timestamp() - DAY, now.timestamp() + settings.RULES.horizon_seconds + DAY + MAX_RUN_SECONDS)


def published(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """For each GPU, its windows less its blackouts, as far as the agent's own hours allow."""
    expanded = [(window, window.spans(within)) for window in host.windows.all()]
    allowed = weekly_spans(host.hours, host.hours_zone, within) if host.hours else [within]

    @cache
    def lent_by(chosen: tuple[int, ...]) -> list[Span]:
        """Most of a host's GPUs have the same windows."""
        lent, kept = (
            merge(span for n in chosen if expanded[n][0].kind == kind for span in expanded[n][1])
            for kind in (Window.Kind.LEND, Window.Kind.BLACKOUT)
        )
        return subtract(intersect(lent, allowed), kept)

    return {
        uuid: lent_by(tuple(n for n, (w, _) in enumerate(expanded) if w.gpu_uuids is None or uuid in w.gpu_uuids))
        for uuid in uuids
    }


def decided(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """For each GPU, the time that its owner has either lent or ruled out."""
    expanded = [(window.gpu_uuids, window.spans(within)) for window in host.windows.all()]
    ruled_out = subtract([within], weekly_spans(host.hours, host.hours_zone, within)) if host.hours else []
    return {
        uuid: merge([*ruled_out, *(span for only, spans in expanded if only is None or uuid in only for span in spans)])
        for uuid in uuids
    }


def available(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """The same, less reclaims."""
    taken = defaultdict(list)
    for reclaim in host.reclaims.all():
        for uuid in reclaim.gpu_uuids:
            taken[uuid].append(
                Span(reclaim.created_at.timestamp(), reclaim.until.timestamp() if reclaim.until else inf)
            )
    by_gpu = published(host, uuids, within)
    return {uuid: subtract(spans, taken[uuid]) if uuid in taken else spans for uuid, spans in by_gpu.items()}


def stretches(host: Host, start: datetime, end: datetime, *, free: bool = False) -> list[Stretch]:
    """Each GPU's unbroken lent time, or what is `free` of it. GPUs that have the very same time share a row."""
    if not timedelta() < end - start <= _MAX_RANGE:
        raise Invalid("to", "It must come after `from`, by a year at most.")
    # A host whose agent has not joined yet shows its windows with no GPUs.
    uuids = [gpu.uuid for gpu in host.gpus.all()] or [""]
    rows: dict[Span, list[str]] = defaultdict(list)
    booked = list(host.reservations.filter(stage__in=Reservation.OCCUPYING, is_standby=False)) if free else []
    for uuid, spans in available(host, uuids, Span(start.timestamp(), end.timestamp())).items():
        taken = [Span(row.starts_at.timestamp(), row.ends_at.timestamp()) for row in booked if uuid in row.gpu_uuids]
        for span in subtract(spans, taken):
            rows[span] += [uuid] if uuid else []
    return [
        Stretch(instant(span.start), instant(span.end), rows[span], span.end == end.timestamp())
        for span in sorted(rows)
    ]
