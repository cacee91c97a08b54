"""Finding the best place for one task.

Every host gives a quick lower bound on the start. Hosts are then searched in the order of those bounds, until the best
place so far beats the next bound. Usually that is after one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import heapreplace
from math import inf
from operator import itemgetter
from typing import NamedTuple

from gputide.core.gpus import has_memory, is_model
from gputide.core.spans import Span
from scheduler import risk, standby_eviction
from scheduler.calendar import Calendar, Need
from scheduler.fleet import Fleet
from scheduler.packing import NO_ROOM, Choice, Mix
from scheduler.types import NO_GPU, Booking, Gpu, Host, Pool, Request

# A host to avoid, or a start that misses an earlier promise, ranks as if it finished this much later.
_AVOIDED_SECONDS, _LATE_SECONDS = 2.0**38, 2.0**36
_FETCH_TIE_SECONDS = 1
_EVICTING = 2.0**20  # among places that finish equally soon, one that stops a standby task comes last
_UNRANKED = Choice(-inf, 0, 0)


class _Rank(NamedTuple):
    """Less is better."""

    finish: float
    preference: int
    packing: Choice


class _Match(NamedTuple):
    """A request on one kind of GPU, on hosts that are alike."""

    pool: Pool
    need: Need
    length: int
    latest: float
    takes_seconds: float
    preference: int

    def finish(self, request: Request, start: float) -> float:
        return start + self.takes_seconds + _LATE_SECONDS * (start > request.prefer_start_by)


class _Candidates:
    """The hosts of one match that have not been searched yet, each with its lower bound on the start."""

    def __init__(self, request: Request, match: _Match, calendars: list[Calendar], since: float, now: float) -> None:
        self.match, self._request, self._calendars = match, request, calendars
        self._since, pool, length = since, match.pool, match.length
        self._starts = Calendar.no_sooner_than(calendars, pool, length, now)
        self._queue: list[int] = []
        self._look(min(self._starts))

    def __lt__(self, other: "_Candidates") -> bool:
        return self.bound < other.bound

    def take(self) -> list[Calendar]:
        """All that might start at `start`, which then moves on to the next."""
        # Most matches are never looked into, and so are never sorted.
        self._queue = self._queue or sorted(range(len(self._starts)), key=self._starts.__getitem__, reverse=True)
        tied = []
        while self._queue and self._starts[self._queue[-1]] <= self.start:
            tied.append(self._calendars[self._queue.pop()])
        self._look(self._starts[self._queue[-1]] if self._queue else inf)
        return tied[::-1]

    def _look(self, start: float) -> None:
        self.start = max(self._since, start)
        finish = self.match.finish(self._request, self.start) if self.start <= self.match.latest else inf
        self.bound = finish, self.match.preference


def place(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None = None) -> Booking | None:
    """The booking that is expected to finish first. A faster GPU later can beat a slower one now.

    With `floors`, a gap will do if it holds that much run time, and as much of the reserved time as fits is booked.
    """
    heap = sorted(_candidates(request, fleet, now, floors))
    best_rank, best = _Rank(inf, 0, NO_ROOM), None
    while heap and heap[0].bound[0] < inf and heap[0].bound <= best_rank[:2]:
        match, start, bound = heap[0].match, heap[0].start, heap[0].bound
        tied = heap[0].take()
        heapreplace(heap, heap[0])
        for packing, calendar in _best_packed_first(tied, match.need, start, fleet.mix):
            if best_rank <= (*bound, packing):
                break
            latest = min(match.latest, best_rank.finish - match.takes_seconds + 1)
            found = _search(request, calendar, match, Span(start, latest), now, fleet.mix)
            if found is None or found[1].start > start:
                calendar.doubt(match.pool)
            if found and found[0] < best_rank:
                best_rank, best = found
    return best


def _best_packed_first(tied: list[Calendar], need: Need, start: float, mix: Mix) -> list[tuple[Choice, Calendar]]:
    if len(tied) == 1:
        return [(_UNRANKED, tied[0])]
    choose = mix.chooser(need)
    return sorted([(choose(calendar.room(start)), calendar) for calendar in tied], key=itemgetter(0))


def can_place(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int]) -> bool:
    """Whether `place` would find anything. Any place will do, so this stops at the first."""
    for candidates in _candidates(request, fleet, now, floors):
        match = candidates.match
        while candidates.bound[0] < inf:
            starts = Span(candidates.start, match.latest)
            if any(_opening(request, calendar, match, starts, now) for calendar in candidates.take()):
                return True
    return False


def offers(request: Request, fleet: Fleet, now: float) -> list[Booking]:
    """The best booking on each kind of GPU, soonest finish first."""
    found = (place(replace(request, run_times={kind: time}), fleet, now) for kind, time in request.run_times.items())
    return sorted(filter(None, found), key=request.expected_end)


def suitable_gpus(request: Request, host: Host) -> dict[str, list[Gpu]]:
    """By kind, since a task's GPUs are all of one: a mixed set would run at the pace of the slowest."""
    if not (request.gpu_model or request.min_gpu_memory_mib or request.share_mib):
        return host.kinds
    kinds: dict[str, list[Gpu]] = {}
    for gpu in host.gpus:
        is_large_enough = has_memory(gpu.memory_mib, request.min_gpu_memory_mib)
        if is_large_enough and (request.share_mib or 0) <= gpu.whole_mib and is_model(gpu.kind, request.gpu_model):
            kinds.setdefault(gpu.kind, []).append(gpu)
    return kinds


def _candidates(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None) -> Iterator[_Candidates]:
    for group in fleet.groups.values():
        calendars = [group[request.host]] if request.host in group else [] if request.host else list(group.values())
        matches = list(_matches(request, calendars[0].host, floors)) if calendars else []
        for (is_avoided, fetch_seconds), alike in _by_handicap(request, calendars).items() if matches else ():
            # Where the data is in time either way, the host that need not fetch it still wins a tie.
            handicap = _AVOIDED_SECONDS * is_avoided + _FETCH_TIE_SECONDS * (fetch_seconds is not None)
            is_exact = request.not_before == request.start_by
            since = max(request.not_before, now + (0 if is_exact else fetch_seconds or 0))
            for match in matches:
                ranked = match._replace(takes_seconds=match.takes_seconds + handicap) if handicap else match
                yield _Candidates(request, ranked, alike, since, now)


def _by_handicap(request: Request, calendars: list[Calendar]) -> dict[tuple[bool, int | None], list[Calendar]]:
    """By whether they have failed the task before, and by how long they would take to fetch its data sets."""
    if not (request.avoid or request.dataset_seconds):
        return {(False, None): calendars}
    groups: dict[tuple[bool, int | None], list[Calendar]] = {}
    for calendar in calendars:
        host = calendar.host
        groups.setdefault((host.id in request.avoid, request.fetch_seconds(host)), []).append(calendar)
    return groups


def _matches(request: Request, host: Host, floors: Mapping[str, int] | None) -> Iterator[_Match]:
    need = Need(request.gpus, request.share_mib, request.cpus, request.memory_on(host))
    is_large_enough = need.cpus <= host.cpus and need.memory_mib <= host.memory_mib
    if not (host.online and is_large_enough and host.allows(request)):
        return
    for kind, gpus in (suitable_gpus(request, host) if request.gpus else {NO_GPU: []}).items():
        if (time := request.run_times.get(kind)) and len(gpus) >= request.gpus:
            run_seconds, expected = floors[kind] if floors else time.reserved_seconds, time.expected_seconds
            yield _Match(
                request.pool(kind),
                need,
                run_seconds + request.overhead_on(host),
                min(request.start_by, request.stop_by - run_seconds - request.launch_seconds),
                expected + risk.delay(host, expected, resumable=request.resumable),
                risk.preference(host, expected, resumable=request.resumable),
            )


def _opening(
    request: Request, calendar: Calendar, match: _Match, starts: Span, now: float
) -> tuple[float, list[Gpu]] | None:
    # Where a bound has misled, it is nearly always the CPUs or the memory, and those are quick to check.
    if (since := calendar.cpus_and_memory(match.need, match.length, starts.start, starts.end)) > starts.end:
        return None
    suitable = suitable_gpus(request, calendar.host)[match.pool[0]] if request.gpus else []
    if not request.needs_idle:
        suitable = [replace(gpu, busy=False) for gpu in suitable]
    return calendar.opening(suitable, match.need, match.length, since, starts.end, now)


def _search(
    request: Request, calendar: Calendar, match: _Match, starts: Span, now: float, mix: Mix
) -> tuple[_Rank, Booking] | None:
    host, need, kind = calendar.host, match.need, match.pool[0]
    if (opening := _opening(request, calendar, match, starts, now)) is None:
        return None
    start, free = opening
    reserved, overhead = request.run_times[kind].reserved_seconds, request.overhead_on(host)
    room, full_end = calendar.room(start), start + reserved + overhead
    on_standby = {uuid for other in host.standby if other.end > start for uuid in other.gpus}

    def remnant_mib(gpu: Gpu) -> int:
        return calendar.card_room(gpu, start) % gpu.whole_mib

    def fitness(gpu: Gpu) -> tuple[float, bool, Choice | None, float]:
        """As much of the full time as can be had. In the end the gaps that close soonest, which spares long ones."""
        until = calendar.card_free_until(gpu, need.share_mib, start)
        packing = mix.cost(need, room, remnant_mib(gpu)) if need.share_mib else None
        return -min(until, full_end), gpu.uuid in on_standby, packing, until

    free = sorted(free, key=fitness)
    if not request.needs_idle:
        busy = {gpu.uuid for gpu in host.gpus if gpu.busy}
        free.sort(key=lambda gpu: gpu.uuid in busy)
    gpus = free[: need.gpus]
    booking = Booking(
        request.task,
        host.id,
        tuple(sorted(gpu.uuid for gpu in gpus)),
        kind,
        need.cpus,
        need.memory_mib,
        start,
        full_end,
        reserved,
        need.share_mib,
        request.user,
    )
    if match.length < reserved + overhead:
        fitting = min(calendar.free_until(booking, start) - overhead, request.stop_by - request.launch_seconds) - start
        run_seconds = max(match.length - overhead, math.floor(min(reserved, fitting)))
        booking = replace(booking, run_seconds=run_seconds, end=start + run_seconds + overhead)
    cleared_at = standby_eviction.cleared_at(request, host, now)
    if (
        host.standby
        and start < cleared_at <= match.latest
        and standby_eviction.evicts(booking, calendar, now, cleared_at)
    ):
        later = _search(request, calendar, match, Span(cleared_at, match.latest), now, mix)
        # If the gap is too tight for that, the wait comes out of the task's launch.
        if later and later[1].start == cleared_at:
            return later
    packing = mix.cost(need, room, remnant_mib(gpus[0]) if need.share_mib else 0)
    if not on_standby.isdisjoint(booking.gpus):
        packing = packing._replace(stranded_gpus=packing.stranded_gpus + _EVICTING)
    return _Rank(match.finish(request, start), match.preference, packing), booking
