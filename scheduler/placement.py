"""Finding the best place in the fleet for one task.

Every host gives a quick lower bound on the start. Hosts are then searched in the order of those bounds, until the best
place so far beats the next bound. Usually one search is enough.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import heapreplace
from math import inf
from operator import itemgetter

from gputide.core.spans import Span
from scheduler.calendar import Calendar, Need
from scheduler.fleet import Fleet
from scheduler.host_search import Rank, find_opening, search_host
from scheduler.matching import Match, matches_on
from scheduler.packing import NO_ROOM, Choice, Mix
from scheduler.types import Booking, Request

# A place on a host to avoid ranks as if the task finished this much later.
_AVOIDED_PENALTY_SECONDS = 2.0**38
# Where the data would be in time either way, the host that need not fetch it still wins a tie.
_FETCH_PENALTY_SECONDS = 1

_BEST_PACKING = Choice(-inf, 0, 0)
_WORST_RANK = Rank(inf, 0, NO_ROOM)


class _Candidates:
    """The hosts of one match that have not been searched yet, each with a lower bound on its start."""

    start: float
    """The earliest of the lower bounds."""
    bound: tuple[float, int]
    """The best finish and preference that any of these hosts could have. With none left, the finish is infinite."""

    def __init__(self, request: Request, match: Match, calendars: list[Calendar], since: float, now: float) -> None:
        self.match = match
        self._request = request
        self._calendars = calendars
        self._since = since
        self._starts = Calendar.no_sooner_than(calendars, match.pool, match.length, now)
        self._queue: list[int] = []
        """Positions in `_calendars`, with the earliest start last."""
        self._advance_to(min(self._starts))

    def __lt__(self, other: "_Candidates") -> bool:
        return self.bound < other.bound

    def pop_earliest(self) -> list[Calendar]:
        """Remove and return the hosts that might start at `start`, which then moves on to the next lower bound."""
        # The hosts are sorted only now, because most matches are never searched.
        if not self._queue:
            self._queue = sorted(range(len(self._starts)), key=self._starts.__getitem__, reverse=True)
        earliest = []
        while self._queue and self._starts[self._queue[-1]] <= self.start:
            earliest.append(self._calendars[self._queue.pop()])
        next_start = self._starts[self._queue[-1]] if self._queue else inf
        self._advance_to(next_start)
        return earliest[::-1]

    def _advance_to(self, start: float) -> None:
        match = self.match
        self.start = max(self._since, start)
        finish = match.ranked_finish(self._request, self.start) if self.start <= match.latest_start else inf
        self.bound = (finish, match.preference)


def place(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None = None) -> Booking | None:
    """Return the booking that is expected to finish first. A faster GPU later can beat a slower one now.

    With `floors`, a gap will do if it holds that much run time, and as much of the reserved time as fits is booked.
    """
    heap = sorted(_find_candidates(request, fleet, now, floors))
    best_rank = _WORST_RANK
    best_booking = None
    while heap:
        candidates = heap[0]
        finish, preference = candidates.bound
        if finish == inf or candidates.bound > (best_rank.finish, best_rank.preference):
            break
        match = candidates.match
        start = candidates.start
        calendars = candidates.pop_earliest()
        heapreplace(heap, candidates)
        for packing, calendar in _best_packed_first(calendars, match.need, start, fleet.mix):
            if best_rank <= (finish, preference, packing):
                break
            # A later start could not beat the best place so far. The extra second allows for rounding.
            latest_start = min(match.latest_start, best_rank.finish - match.takes_seconds + 1)
            found = search_host(request, calendar, match, Span(start, latest_start), now, fleet.mix)
            if found is None or found.booking.start > start:
                calendar.doubt(match.pool)
            if found and found.rank < best_rank:
                best_rank, best_booking = found
    return best_booking


def can_place(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int]) -> bool:
    """Return whether `place` would find anything. This is quicker, because it stops at the first place."""
    for candidates in _find_candidates(request, fleet, now, floors):
        match = candidates.match
        while candidates.bound[0] < inf:
            starts = Span(candidates.start, match.latest_start)
            for calendar in candidates.pop_earliest():
                if find_opening(request, calendar, match, starts, now):
                    return True
    return False


def offers(request: Request, fleet: Fleet, now: float) -> list[Booking]:
    """Return the best booking on each kind of GPU, with the soonest finish first."""
    bookings = []
    for kind, time in request.run_times.items():
        on_one_kind = replace(request, run_times={kind: time})
        if booking := place(on_one_kind, fleet, now):
            bookings.append(booking)
    return sorted(bookings, key=request.expected_end)


def _best_packed_first(calendars: list[Calendar], need: Need, start: float, mix: Mix) -> list[tuple[Choice, Calendar]]:
    if len(calendars) == 1:
        return [(_BEST_PACKING, calendars[0])]
    best_choice_in = mix.chooser(need)
    choices = [(best_choice_in(calendar.room(start)), calendar) for calendar in calendars]
    return sorted(choices, key=itemgetter(0))


def _find_candidates(
    request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None
) -> Iterator[_Candidates]:
    wants_exact_time = request.not_before == request.start_by
    for group in fleet.groups.values():
        if request.host in group:
            calendars = [group[request.host]]
        elif request.host:
            continue
        else:
            calendars = list(group.values())
        matches = list(matches_on(request, calendars[0].host, floors))
        if not matches:
            continue
        for (is_avoided, fetch_seconds), alike in _group_by_drawbacks(request, calendars).items():
            penalty_seconds = _AVOIDED_PENALTY_SECONDS if is_avoided else 0
            ready_at = now
            if fetch_seconds is not None:
                penalty_seconds += _FETCH_PENALTY_SECONDS
                if not wants_exact_time:
                    ready_at += fetch_seconds
            since = max(request.not_before, ready_at)
            for match in matches:
                if penalty_seconds:
                    match = match._replace(takes_seconds=match.takes_seconds + penalty_seconds)
                yield _Candidates(request, match, alike, since, now)


def _group_by_drawbacks(request: Request, calendars: list[Calendar]) -> dict[tuple[bool, int | None], list[Calendar]]:
    """Group hosts by whether they have failed the task before, and by how long they would take to fetch its data."""
    if not (request.avoid or request.dataset_seconds):
        return {(False, None): calendars}
    groups: dict[tuple[bool, int | None], list[Calendar]] = {}
    for calendar in calendars:
        is_avoided = calendar.host.id in request.avoid
        fetch_seconds = request.fetch_seconds(calendar.host)
        groups.setdefault((is_avoided, fetch_seconds), []).append(calendar)
    return groups
