"""Finding the best place for one task.

Every host gives a quick lower bound on the start. Hosts are then searched in the order of those bounds, until the best
place so far beats the next bound. Usually that is after one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import NamedTuple

from gputide.core.gpus import has_memory, is_model
from gputide.core.spans import Span
from scheduler import risk
from scheduler.calendar import Calendar, Need
from scheduler.fleet import Fleet
from scheduler.packing import Choice, Mix
from scheduler.types import NO_GPU, Booking, Gpu, Host, Request

# A host to avoid, or a start that misses an earlier promise, ranks as if it finished this much later.
_AVOIDED_SECONDS, _LATE_SECONDS = 2.0**38, 2.0**36


class _Rank(NamedTuple):
    """Less is better."""

    finish: float
    preference: int
    packing: Choice


class _Match(NamedTuple):
    """A request on one kind of GPU, on hosts that are alike."""

    kind: str
    need: Need
    length: int
    latest: float
    takes_seconds: float
    preference: int


def place(request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None = None) -> Booking | None:
    """The booking that is expected to finish first. A faster GPU later can beat a slower one now.

    With `floors`, a gap will do if it holds that much run time, and as much of the reserved time as fits is booked.
    """
    best: tuple[_Rank, Booking] | None = None
    for (finish, preference), tied in groupby(_bounds(request, fleet, now, floors), key=itemgetter(0, 1)):
        if best and best[0][:2] < (finish, preference):
            break
        packed = [
            (fleet.mix.choose(match.need, calendar.room(start)), start, calendar, match)
            for _, _, start, calendar, match in tied
        ]
        for packing, start, calendar, match in sorted(packed, key=itemgetter(0)):
            if best and best[0] <= (finish, preference, packing):
                break
            latest = min(match.latest, best[0].finish - match.takes_seconds + 1) if best else match.latest
            found = _search(request, calendar, match, Span(start, latest), now, fleet.mix)
            if found and (best is None or found[0] < best[0]):
                best = found
    return best[1] if best else None


def offers(request: Request, fleet: Fleet, now: float) -> list[Booking]:
    """The best booking on each kind of GPU, soonest finish first."""
    found = (place(replace(request, run_times={kind: time}), fleet, now) for kind, time in request.run_times.items())
    return sorted(filter(None, found), key=request.expected_end)


class Sieve:
    """Tells at once of most tasks that they cannot start by some time. It must `forget` when the fleet changes."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet, self._now = fleet, now
        self._soonest: dict[tuple[str, int, int | None, int], float] = {}

    def rules_out(self, request: Request, start_by: float) -> bool:
        for kind, time in request.run_times.items():
            question = (
                kind,
                request.gpus,
                request.share_mib,
                _round_down(time.shortest_seconds + request.launch_seconds + request.grace_seconds),
            )
            if question not in self._soonest:
                self._soonest[question] = self._ask(request, kind, question[-1])
            if self._soonest[question] <= start_by:
                return False
        return True

    def forget(self) -> None:
        self._soonest.clear()

    def _ask(self, request: Request, kind: str, length: int) -> float:
        if not request.gpus:
            return self._now
        pool = _pool(request, kind)
        calendars = (calendar for calendar in self._fleet if calendar.host.online and kind in calendar.host.kinds)
        return min(
            (calendar.no_sooner_than(pool, length, self._now, sharp=True) for calendar in calendars), default=inf
        )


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


def _bounds(
    request: Request, fleet: Fleet, now: float, floors: Mapping[str, int] | None
) -> list[tuple[float, int, float, Calendar, _Match]]:
    """The soonest that each host could finish and start the task, best first."""
    since, bounds = max(now, request.not_before), []
    is_plain = not request.avoid and request.prefer_start_by == inf
    for group in fleet.groups.values():
        calendars = [group[request.host]] if request.host in group else [] if request.host else list(group.values())
        for match in _matches(request, calendars[0].host, floors) if calendars else ():
            pool = _pool(request, match.kind)
            length, latest, takes, preference = match.length, match.latest, match.takes_seconds, match.preference
            for calendar in calendars:
                start = calendar.no_sooner_than(pool, length, now) if request.gpus else since
                if start < since:
                    start = since
                if start <= latest and start < inf:
                    finish = start + takes if is_plain else _finish(request, calendar.host, match, start)
                    bounds.append((finish, preference, start, calendar, match))
    bounds.sort(key=itemgetter(1))
    bounds.sort(key=itemgetter(0))
    return bounds


def _pool(request: Request, kind: str) -> tuple[str, int, int | None]:
    return kind, request.gpus, request.share_mib and _round_down(request.share_mib)


def _round_down(amount: int) -> int:
    """To four leading bits, so that nearly equal questions share an answer."""
    spare_bits = max(0, amount.bit_length() - 4)
    return amount >> spare_bits << spare_bits


def _matches(request: Request, host: Host, floors: Mapping[str, int] | None) -> Iterator[_Match]:
    need = Need(request.gpus, request.share_mib, request.cpus, request.memory_on(host))
    is_large_enough = need.cpus <= host.cpus and need.memory_mib <= host.memory_mib
    if not (host.online and is_large_enough and request.features <= host.features):
        return
    for kind, gpus in (suitable_gpus(request, host) if request.gpus else {NO_GPU: []}).items():
        if (time := request.run_times.get(kind)) and len(gpus) >= request.gpus:
            run_seconds, expected = floors[kind] if floors else time.reserved_seconds, time.expected_seconds
            yield _Match(
                kind,
                need,
                run_seconds + request.overhead_on(host),
                min(request.start_by, request.stop_by - run_seconds - request.launch_seconds),
                expected + risk.delay(host, expected, resumable=request.resumable),
                risk.preference(host, expected, resumable=request.resumable),
            )


def _finish(request: Request, host: Host, match: _Match, start: float) -> float:
    penalty = _AVOIDED_SECONDS * (host.id in request.avoid) + _LATE_SECONDS * (start > request.prefer_start_by)
    return start + match.takes_seconds + penalty


def _search(
    request: Request, calendar: Calendar, match: _Match, starts: Span, now: float, mix: Mix
) -> tuple[_Rank, Booking] | None:
    host, need = calendar.host, match.need
    suitable = suitable_gpus(request, host)[match.kind] if need.gpus else []
    opening = calendar.opening(suitable, need, match.length, starts.start, starts.end, now)
    if opening is None:
        return None
    start, free = opening
    reserved, overhead = request.run_times[match.kind].reserved_seconds, request.overhead_on(host)
    room, full_end = calendar.room(start), start + reserved + overhead

    def remnant_mib(gpu: Gpu) -> int:
        return calendar.card_room(gpu, start) % gpu.whole_mib

    def fitness(gpu: Gpu) -> tuple[float, Choice | None, float]:
        """As much of the full time as can be had. Then the gaps that close soonest, which spares the long ones."""
        until = calendar.card_free_until(gpu, need.share_mib, start)
        return -min(until, full_end), mix.cost(need, room, remnant_mib(gpu)) if need.share_mib else None, until

    gpus = sorted(free, key=fitness)[: need.gpus]
    booking = Booking(
        request.task,
        host.id,
        tuple(sorted(gpu.uuid for gpu in gpus)),
        match.kind,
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
    packing = mix.cost(need, room, remnant_mib(gpus[0]) if need.share_mib else 0)
    return _Rank(_finish(request, host, match, start), match.preference, packing), booking
