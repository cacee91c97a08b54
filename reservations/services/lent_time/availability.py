"""Working out lent time, which is a host's windows less its blackouts and reclaims."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from math import inf

from django.conf import settings

from gputide.core.errors import InputError
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.spans import Span, intersect, merge, reach, subtract
from gputide.core.units import DAY
from gputide.core.weekly import weekly_spans
from reservations.models import Host, Reservation, Window
from reservations.services.base.clock import instant
from reservations.services.base.errors import Invalid

_MAX_RANGE = timedelta(days=366)
# This stands in for the GPUs of a host whose agent has not joined yet, so that its windows still show.
_NO_GPU = ""


@dataclass(frozen=True)
class Stretch:
    start: datetime
    end: datetime
    gpu_uuids: list[str]
    open_ended: bool
    """The stretch reaches the end of the range that was asked for, so it may go on beyond it."""


def planning_range(now: datetime) -> Span:
    """Return the time that planning looks at. It reaches far enough for the longest task to start at the horizon."""
    start = now.timestamp() - DAY
    end = now.timestamp() + settings.RULES.horizon_seconds + DAY + MAX_RUN_SECONDS
    return Span(start, end)


def published(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """Return each GPU's windows less its blackouts, as far as the hours that are set on the agent allow."""
    windows = list(host.windows.all())
    spans_by_position = [window.spans(within) for window in windows]
    allowed = _allowed_by_agent(host, within)

    # Most of a host's GPUs have the same windows, so each combination of windows is worked out only once.
    @cache
    def combine_windows(positions: tuple[int, ...]) -> list[Span]:
        lent: list[Span] = []
        blacked_out: list[Span] = []
        for position in positions:
            if windows[position].kind == Window.Kind.LEND:
                lent += spans_by_position[position]
            elif windows[position].kind == Window.Kind.BLACKOUT:
                blacked_out += spans_by_position[position]
        return subtract(intersect(merge(lent), allowed), blacked_out)

    spans_by_gpu = {}
    for uuid in uuids:
        positions = tuple(position for position, window in enumerate(windows) if _covers_gpu(window, uuid))
        spans_by_gpu[uuid] = combine_windows(positions)
    return spans_by_gpu


def available(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """Return each GPU's published time less its reclaims."""
    reclaimed_by_gpu = defaultdict(list)
    for reclaim in host.reclaims.all():
        end = reclaim.until.timestamp() if reclaim.until else inf
        for uuid in reclaim.gpu_uuids:
            reclaimed_by_gpu[uuid].append(Span(reclaim.created_at.timestamp(), end))
    spans_by_gpu = published(host, uuids, within)
    for uuid, reclaimed in reclaimed_by_gpu.items():
        if uuid in spans_by_gpu:
            spans_by_gpu[uuid] = subtract(spans_by_gpu[uuid], reclaimed)
    return spans_by_gpu


def lent_until(reservation: Reservation, spans_by_gpu: Mapping[str, Sequence[Span]], now: datetime) -> float:
    """Return how long a reservation's place stays lent: all of its GPUs, or any of the host's for a task with none."""
    if reservation.gpu_uuids:
        return min(reach(spans_by_gpu[uuid], now.timestamp()) for uuid in reservation.gpu_uuids)
    if reservation.task.is_cpu_task:
        return reach(merge(span for spans in spans_by_gpu.values() for span in spans), now.timestamp())
    return inf


def bookable(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """Return each GPU's available time as people are shown it. A withdrawn host has none."""
    if host.is_withdrawn:
        return {uuid: [] for uuid in uuids}
    return available(host, uuids, within)


def lent_or_ruled_out(host: Host, uuids: Iterable[str], within: Span) -> dict[str, list[Span]]:
    """Return the time that the owner has decided on for each GPU: by a window, a blackout or the agent's hours."""
    windows_with_spans = [(window, window.spans(within)) for window in host.windows.all()]
    outside_agent_hours = subtract([within], _allowed_by_agent(host, within))
    spans_by_gpu = {}
    for uuid in uuids:
        decided = list(outside_agent_hours)
        for window, spans in windows_with_spans:
            if _covers_gpu(window, uuid):
                decided += spans
        spans_by_gpu[uuid] = merge(decided)
    return spans_by_gpu


def stretches(host: Host, start: datetime, end: datetime, *, free: bool = False) -> list[Stretch]:
    """Return each GPU's unbroken lent time, or with `free` only the parts of it that are not booked.

    GPUs that have exactly the same time share one stretch.
    """
    if not timedelta() < end - start <= _MAX_RANGE:
        raise Invalid("to", "It must come after `from`, by a year at most.")
    within = Span(start.timestamp(), end.timestamp())
    uuids = [gpu.uuid for gpu in host.gpus.all()] or [_NO_GPU]
    reservations = []
    if free:
        reservations = list(host.reservations.filter(stage__in=Reservation.OCCUPYING, is_standby=False))

    uuids_by_span: dict[Span, list[str]] = {}
    for uuid, lent in bookable(host, uuids, within).items():
        booked = [
            Span(reservation.starts_at.timestamp(), reservation.ends_at.timestamp())
            for reservation in reservations
            if uuid in reservation.gpu_uuids
        ]
        for span in subtract(lent, booked):
            span_uuids = uuids_by_span.setdefault(span, [])
            if uuid != _NO_GPU:
                span_uuids.append(uuid)
    return [
        Stretch(instant(span.start), instant(span.end), uuids_by_span[span], open_ended=span.end == within.end)
        for span in sorted(uuids_by_span)
    ]


def _allowed_by_agent(host: Host, within: Span) -> list[Span]:
    if not host.hours:
        return [within]
    try:
        return weekly_spans(host.hours, host.hours_zone, within)
    except InputError:  # The system no longer knows the zone.
        return []


def _covers_gpu(window: Window, uuid: str) -> bool:
    return window.gpu_uuids is None or uuid in window.gpu_uuids
