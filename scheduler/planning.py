"""A planning pass. Its result keeps every promise that the old plan kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import inf

from scheduler import risk
from scheduler.fairness import Ledger, is_overdue
from scheduler.fleet import Fleet
from scheduler.pieces import meets_deadline
from scheduler.placement import place
from scheduler.rules import Rules
from scheduler.shorter_bookings import PATIENCE_SECONDS, gamble, settle
from scheduler.start_filter import Sieve
from scheduler.types import Booking, Request, Waiting

MAX_MOVES = 100

_WORTHWHILE_SECONDS = 1
# Far ahead the plan will change many times yet, so a task there moves only for a good part of its wait.
_NEXT_IN_LINE, _WORTHWHILE_SHARE = 20, 0.5
_MAX_OVERDUE = 3
_MAX_CHOICES = 4

Ranking = Callable[[Request, Sequence[Booking], Fleet, float], int]
"""Chooses among valid places for a new task, by position. The first is the one that would finish soonest."""


@dataclass
class Plan:
    fleet: Fleet
    """As it would be with these bookings."""
    bookings: list[Booking] = field(default_factory=list)
    """New and moved bookings. Each fits once those before it are made."""
    past_fair_share: set[str] = field(default_factory=set)
    """Tasks that were offered only a start at once, and found none."""
    vetoed: set[str] = field(default_factory=set)
    """Tasks whose best place was not allowed."""
    has_more: bool = False
    """It stopped at its limit of moves, so another pass should follow."""


def plan(
    fleet: Fleet,
    rules: Rules,
    now: float,
    *,
    pending: Sequence[Request] = (),
    waiting: Sequence[Waiting] = (),
    allow: Callable[[Booking], bool] = lambda booking: True,
    ranking: Ranking | None = None,
) -> Plan:
    """`fleet` is left as it is. `allow` is asked last about each booking, so one that it allows is made."""
    run = _Pass(fleet.copy(), rules, now, waiting, allow, ranking)
    # 1. Tasks that lost their place choose first, and among them those with the least room to move.
    displaced = [request for request in pending if request.displaced]
    for request in sorted(displaced, key=lambda request: (request.start_by, request.prefer_start_by)):
        run.admit(request)
    # 2. Then a few that have waited for days. Time past the horizon is kept for those that find none within it.
    others = [request for request in pending if not request.displaced]
    overdue = run.overdue(others)
    for request in overdue.values():
        if not run.admit(request) and request.task not in run.result.vetoed:
            run.keep_a_place(request)
    # 3. In the site's order, booked tasks move up into time that has come free, and new ones take what is left.
    movable = run.movable()
    for request in run.ledger.in_turn([*movable.values(), *(r for r in others if r.task not in overdue)], movable):
        run.take_turn(request)
    # 4. Rather than wait for days, a task tries its luck in time that nobody has taken.
    for request, may_wait in run.put_off:
        run.gamble_or_wait(request, may_wait=may_wait)
    return run.result


def within_horizon(request: Request, rules: Rules, now: float) -> Request:
    return replace(request, start_by=min(request.start_by, now + rules.horizon_seconds))


class _Pass:
    def __init__(
        self,
        fleet: Fleet,
        rules: Rules,
        now: float,
        waiting: Sequence[Waiting],
        allow: Callable[[Booking], bool],
        ranking: Ranking | None,
    ) -> None:
        self._allow, self._ranking = allow, ranking
        self._fleet, self._rules, self._now, self._sieve = fleet, rules, now, Sieve(fleet, now)
        self._waiting = {
            item.booking.task: item for item in waiting if item.booking.start > now and item.booking.host in fleet
        }
        starts = sorted(item.booking.start for item in self._waiting.values())
        self._far = starts[_NEXT_IN_LINE] if len(starts) > _NEXT_IN_LINE else inf
        self._moves = 0
        self.ledger, self.result = Ledger(fleet, rules, now), Plan(fleet)
        self.put_off: list[tuple[Request, bool]] = []
        """Each with whether it had a place to wait for."""

    def movable(self) -> dict[str, Request]:
        return {task: item.request for task, item in self._waiting.items()}

    def overdue(self, requests: Sequence[Request]) -> dict[str, Request]:
        """The longest waiting of those that are kept out only by other tasks."""
        old = sorted((r for r in requests if is_overdue(r, self._now)), key=lambda request: request.submitted_at)
        if not old:
            return {}
        sieve = Sieve(self._fleet.emptied(), self._now)
        crowded_out = (
            r
            for r in old
            if not self.ledger.is_spent(r.user) and not sieve.rules_out(r, self._now + self._rules.horizon_seconds)
        )
        return {request.task: request for request in islice(crowded_out, _MAX_OVERDUE)}

    def take_turn(self, request: Request) -> None:
        if item := self._waiting.get(request.task):
            self._pull_forward(item)
        elif not (bounded := self._bounded(request)):
            return
        elif (booking := self._settle(bounded)) and not (request.gambles and self._is_days_away(booking, request)):
            ranked = self._ranked(bounded, booking)
            if not self._admit(ranked) and ranked is not booking and self._admit(booking):
                self.result.vetoed.discard(request.task)
        elif request.gambles:
            self.put_off.append((request, booking is not None))

    def admit(self, request: Request) -> bool:
        bounded = self._bounded(request)
        return self._admit(self._settle(bounded) if bounded else None)

    def gamble_or_wait(self, request: Request, *, may_wait: bool) -> None:
        if bounded := self._bounded(request):
            safe, chancy = self._settle(bounded) if may_wait else None, gamble(bounded, self._fleet, self._now)
            self._admit(chancy if chancy and (not safe or safe.start > chancy.start + PATIENCE_SECONDS) else safe)

    def keep_a_place(self, request: Request) -> None:
        """Without this, small tasks would nibble at each hour as it comes in sight, and a large one never fit."""
        if booking := self._settle(request):
            self._fleet.book(booking)

    def _bounded(self, request: Request) -> Request | None:
        """With the latest start that it can be promised. None if it plainly has no place."""
        start_by = self._now + self._rules.horizon_seconds
        if not request.displaced and self.ledger.is_spent(request.user):
            self.result.past_fair_share.add(request.task)
            start_by = self._now
        start_by = min(request.start_by, start_by)
        return None if self._sieve.rules_out(request, start_by) else replace(request, start_by=start_by)

    def _settle(self, request: Request) -> Booking | None:
        booking = settle(request, self._fleet, self._now)
        return booking if booking and meets_deadline(request, booking, self._fleet, self._now) else None

    def _ranked(self, request: Request, best: Booking) -> Booking:
        """Each choice is the best on another host. A task that has been promised a start is offered none."""
        choices = [best]
        while self._ranking and request.prefer_start_by == inf and len(choices) < _MAX_CHOICES:
            tried = request.avoid | {booking.host for booking in choices}
            if (other := self._settle(replace(request, avoid=tried))) is None or other.host in tried:
                break
            choices.append(other)
        return (
            choices[self._ranking(request, choices, self._fleet, self._now)] if self._ranking and choices[1:] else best
        )

    def _is_days_away(self, booking: Booking, request: Request) -> bool:
        return booking.start > max(self._now, request.not_before) + PATIENCE_SECONDS

    def _admit(self, booking: Booking | None) -> bool:
        if booking and not self._allow(booking):
            self.result.vetoed.add(booking.task)
            return False
        if booking:
            self.result.past_fair_share.discard(booking.task)
            self.ledger.add(booking, self._fleet)
            self._book(booking)
        return booking is not None

    def _pull_forward(self, item: Waiting) -> None:
        old = item.booking
        if self._moves == MAX_MOVES:
            self.result.has_more = True
        # The task may have moved or ended after the snapshot was taken.
        elif self._fleet[old.host].bookings.get(old.task) != old:
            return
        elif (new := self._earlier(item.request, old)) and self._allow(new):
            self._fleet.release(old)
            self._book(new)
            self._moves += 1

    def _earlier(self, request: Request, old: Booking) -> Booking | None:
        fleet, now = self._fleet, self._now
        if old.start >= self._far:
            start_by = old.start - (old.start - now) * _WORTHWHILE_SHARE
            if self._sieve.rules_out(request, start_by):
                return None
            new = place(replace(request, start_by=start_by, is_moving_up=True), fleet, now)
        else:
            home = fleet[old.host]
            fleet.release(old)
            new = place(replace(request, is_moving_up=True), fleet, now)
            fleet.put(home)
        if new is None or request.expected_end(new) > request.expected_end(old) - _WORTHWHILE_SECONDS:
            return None
        return new if self._with_risk(request, new) < self._with_risk(request, old) else None

    def _with_risk(self, request: Request, booking: Booking) -> float:
        host, seconds = self._fleet[booking.host].host, request.run_times[booking.kind].expected_seconds
        return request.expected_end(booking) + risk.delay(host, seconds, resumable=request.resumable)

    def _book(self, booking: Booking) -> None:
        self._fleet.book(booking)
        self._sieve.forget()
        self.result.bookings.append(booking)
