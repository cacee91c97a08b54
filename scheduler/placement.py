"""Finding the best place for one task."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gputide.core.gpus import has_memory, is_model
from gputide.core.spans import Span, reach
from scheduler.calendar import Calendar
from scheduler.types import NO_GPU, Booking, Gpu, Host, Request


class _Opening(NamedTuple):
    """A GPU on which the task can start at any time from `first` to `last`."""

    first: float
    last: float
    uuid: str


def place(request: Request, calendars: Iterable[Calendar], now: float) -> Booking | None:
    """The booking that is expected to finish first. A faster GPU later can beat a slower one now."""
    return next(iter(offers(request, calendars, now)), None)


def offers(request: Request, calendars: Iterable[Calendar], now: float) -> list[Booking]:
    """The earliest booking on each kind of GPU of each host, best first."""

    def rank(booking: Booking) -> tuple[bool, bool, float, float]:
        is_late = booking.start > request.prefer_start_by
        return booking.host in request.avoid, is_late, request.expected_end(booking), booking.end

    found = [booking for calendar in calendars for booking in _offers_on(calendar, request, now)]
    return sorted(found, key=rank)


def suitable_gpus(request: Request, host: Host) -> dict[str, list[Gpu]]:
    """By kind, since a task's GPUs are all of one: a mixed set would run at the pace of the slowest."""
    kinds: dict[str, list[Gpu]] = {}
    for gpu in host.gpus:
        if is_model(gpu.kind, request.gpu_model) and has_memory(gpu.memory_mib, request.min_gpu_memory_mib):
            kinds.setdefault(gpu.kind, []).append(gpu)
    return kinds


def _offers_on(calendar: Calendar, request: Request, now: float) -> Iterator[Booking]:
    host = calendar.host
    if not host.online or request.host not in (None, host.id) or not request.features <= host.features:
        return
    memory_mib = request.memory_on(host)
    for kind, gpus in (suitable_gpus(request, host) if request.gpus else {NO_GPU: []}).items():
        if kind not in request.run_times or len(gpus) < request.gpus:
            continue
        length = request.length_on(host, kind)
        run_seconds = request.run_times[kind].reserved_seconds
        start_by = min(request.start_by, request.stop_by - run_seconds - request.launch_seconds)
        starts = Span(max(now, request.not_before), start_by)
        if gpus:
            free = calendar.free_time((gpu.uuid for gpu in gpus), request.cpus, memory_mib)
            openings = _openings(gpus, free, starts, length, now)
        else:
            openings = _gaps("", calendar.roomy(request.cpus, memory_mib), starts, length)
        if found := _earliest(openings, request.gpus):
            start, uuids = found
            end = start + length
            yield Booking(request.task, host.id, uuids, kind, request.cpus, memory_mib, start, end, run_seconds)


def _openings(
    gpus: list[Gpu], free: Mapping[str, list[Span]], starts: Span, length: int, now: float
) -> Iterator[_Opening]:
    for gpu in gpus:
        # Nobody knows when an owner will be done with a card, so promise nothing before its next lent stretch.
        ready = reach(gpu.lent, now) if gpu.busy else now
        yield from _gaps(gpu.uuid, free[gpu.uuid], Span(max(starts.start, ready), starts.end), length)


def _gaps(uuid: str, free: list[Span], starts: Span, length: int) -> Iterator[_Opening]:
    for span in free:
        first = max(span.start, starts.start)
        if first <= min(span.end - length, starts.end):
            yield _Opening(first, span.end - length, uuid)


def _earliest(openings: Iterable[_Opening], count: int) -> tuple[float, tuple[str, ...]] | None:
    ordered = sorted(openings, key=lambda opening: opening.first)
    current: list[_Opening] = []
    for position, opening in enumerate(ordered, 1):
        current = [*(other for other in current if other.last >= opening.first), opening]
        more_at_once = position < len(ordered) and ordered[position].first == opening.first
        if len(current) >= count and not more_at_once:
            # Take the gaps that close soonest, which leaves the long ones for long tasks.
            tightest = sorted(current, key=lambda other: other.last)[:count]
            return opening.first, tuple(sorted(other.uuid for other in tightest))
    return None
