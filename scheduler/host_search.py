"""Searching one host for a task's earliest place, and choosing its GPUs there."""

import math
from dataclasses import replace
from typing import NamedTuple

from gputide.core.spans import Span
from scheduler import standby_eviction
from scheduler.calendar import Calendar, Need
from scheduler.matching import Match, suitable_gpus
from scheduler.packing import Choice, Mix
from scheduler.types import CPUS_ONLY, Booking, Gpu, Request

# Among places that finish equally soon, one that stops a standby task comes last.
_EVICTION_PENALTY_GPUS = 2.0**20


class Rank(NamedTuple):
    """How good a place is. Ranks compare field by field, and less is better."""

    finish: float
    preference: int
    packing: Choice


class Place(NamedTuple):
    rank: Rank
    booking: Booking


def find_opening(
    request: Request, calendar: Calendar, match: Match, starts: Span, now: float
) -> tuple[float, list[Gpu]] | None:
    """Return the earliest start within `starts` that has room, with the suitable GPUs that are free then."""
    if request.needs_pause_room and not calendar.has_pause_room_for(request.task, _pause_mib(request, calendar, match)):
        return None
    # Where a lower bound was too early, the cause is nearly always the CPUs or the memory, which are quick to check.
    since = calendar.cpus_and_memory(match.need, match.length, starts.start, starts.end)
    if since > starts.end:
        return None
    if match.kind == CPUS_ONLY:
        start = calendar.opening_for_cpus(match.need, match.length, since, starts.end)
        return None if start is None else (start, [])
    gpus = suitable_gpus(request, calendar.host)[match.kind] if request.gpus else []
    if not request.needs_idle:
        gpus = [replace(gpu, busy=False) for gpu in gpus]
    return calendar.opening(gpus, match.need, match.length, since, starts.end, now)


def search_host(request: Request, calendar: Calendar, match: Match, starts: Span, now: float, mix: Mix) -> Place | None:
    """Return the task's earliest place on one host that starts within `starts`."""
    opening = find_opening(request, calendar, match, starts, now)
    if opening is None:
        return None
    start, free_gpus = opening
    standby_gpus = _gpus_on_standby(calendar, start)
    gpus = _choose_gpus(request, calendar, match, start, free_gpus, standby_gpus, mix)
    booking = _make_booking(request, calendar, match, start, gpus)

    if calendar.host.standby:
        cleared_at = standby_eviction.cleared_at(request, calendar.host, now)
        can_wait = start < cleared_at <= match.latest_start
        if can_wait and standby_eviction.evicts(booking, calendar, now, cleared_at):
            later = search_host(request, calendar, match, Span(cleared_at, match.latest_start), now, mix)
            # If the gap is too tight to start after the standby task has left, the wait comes out of the launch.
            if later and later.booking.start == cleared_at:
                return later

    packing = _packing_cost(calendar, match.need, start, gpus, mix)
    if not standby_gpus.isdisjoint(booking.gpus):
        packing = packing._replace(stranded_gpus=packing.stranded_gpus + _EVICTION_PENALTY_GPUS)
    rank = Rank(match.ranked_finish(request, start), match.preference, packing)
    return Place(rank, booking)


def _pause_mib(request: Request, calendar: Calendar, match: Match) -> int:
    """Return the room to keep for a task that will be paused."""
    if request.task in calendar.paused_mib:
        return calendar.paused_mib[request.task]
    return calendar.host.most_pause_mib(match.kind, match.need.memory_mib)


def _gpus_on_standby(calendar: Calendar, instant: float) -> set[str]:
    uuids: set[str] = set()
    for booking in calendar.host.standby:
        if booking.end > instant:
            uuids.update(booking.gpus)
    return uuids


def _gpus_for_later_pieces(request: Request, calendar: Calendar, start: float) -> set[str]:
    """Return the cards on which other tasks may have to go on after a pause, in pieces that are not booked yet."""
    if not calendar.host.pause_room_mib:
        return set()
    booked_pieces = [booking for booking in calendar.bookings.values() if booking.pause_mib]
    # A task that fills the gap before a piece is not in its way, unless it has to go on there itself.
    return {piece.gpus[0] for piece in booked_pieces if piece.start <= start or request.needs_pause_room}


def _choose_gpus(
    request: Request,
    calendar: Calendar,
    match: Match,
    start: float,
    free_gpus: list[Gpu],
    standby_gpus: set[str],
    mix: Mix,
) -> list[Gpu]:
    """Choose the task's GPUs among those that are free.

    The best cards give as much of the full time as can be had, stop no standby task, are not needed by a paused task,
    and pack a share well. Among equals, those whose gaps close soonest are taken, which spares the long gaps.
    """
    need = match.need
    full_end = start + request.run_times[match.kind].reserved_seconds + request.overhead_on(calendar.host)
    gpus_for_later_pieces = _gpus_for_later_pieces(request, calendar, start)

    def rank_gpu(gpu: Gpu) -> tuple[float, bool, bool, Choice | None, float]:
        free_until = calendar.card_free_until(gpu, need.share_mib, start)
        packing = _packing_cost(calendar, need, start, [gpu], mix) if need.share_mib else None
        stops_standby_task = gpu.uuid in standby_gpus
        delays_paused_task = gpu.uuid in gpus_for_later_pieces
        return -min(free_until, full_end), stops_standby_task, delays_paused_task, packing, free_until

    best_first = sorted(free_gpus, key=rank_gpu)
    if not request.needs_idle:
        busy_gpus = {gpu.uuid for gpu in calendar.host.gpus if gpu.busy}
        best_first.sort(key=lambda gpu: gpu.uuid in busy_gpus)
    return best_first[: need.gpus]


def _packing_cost(calendar: Calendar, need: Need, start: float, gpus: list[Gpu], mix: Mix) -> Choice:
    remnant_mib = 0
    if need.share_mib:
        card = gpus[0]
        remnant_mib = calendar.card_room(card, start) % card.whole_mib  # An untouched card counts as 0.
    return mix.cost(need, calendar.room(start), remnant_mib)


def _make_booking(request: Request, calendar: Calendar, match: Match, start: float, gpus: list[Gpu]) -> Booking:
    """Book the full reserved time or, if the search accepted a shorter gap, as much of that time as fits."""
    reserved_seconds = request.run_times[match.kind].reserved_seconds
    overhead = request.overhead_on(calendar.host)
    booking = Booking(
        task=request.task,
        host=calendar.host.id,
        gpus=tuple(sorted(gpu.uuid for gpu in gpus)),
        kind=match.kind,
        cpus=match.need.cpus,
        memory_mib=match.need.memory_mib,
        start=start,
        end=start + reserved_seconds + overhead,
        run_seconds=reserved_seconds,
        share_mib=match.need.share_mib,
        user=request.user,
        pause_seconds=request.pause_seconds_on(calendar.host),
        pause_mib=_pause_mib(request, calendar, match) if request.needs_pause_room else 0,
    )
    if match.length >= reserved_seconds + overhead:
        return booking
    run_until = min(calendar.free_until(booking, start) - overhead, request.stop_by - request.launch_seconds)
    fitting_seconds = math.floor(min(reserved_seconds, run_until - start))
    run_seconds = max(match.length - overhead, fitting_seconds)
    return replace(booking, run_seconds=run_seconds, end=start + run_seconds + overhead)
