"""One planning pass, which books new tasks and moves booked ones up. It keeps every promise that the old plan kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from scheduler import advice as advising
from scheduler import pausing, risk
from scheduler.advice import Advice
from scheduler.fairness import FairShares, is_overdue
from scheduler.fleet import Fleet
from scheduler.pieces import meets_deadline
from scheduler.placement import place
from scheduler.rules import Rules
from scheduler.shorter_bookings import PATIENCE_SECONDS, gamble, settle
from scheduler.start_filter import StartFilter
from scheduler.types import Booking, Request, Waiting

MAX_MOVES = 100

_WORTHWHILE_GAIN_SECONDS = 1
# Beyond the tasks that are next in line, the plan will change many times yet. So a task there moves only if that
# saves a good share of its wait.
_TASKS_NEXT_IN_LINE = 20
_WORTHWHILE_GAIN_SHARE = 0.5
_MAX_OVERDUE_TASKS = 3
_MAX_RANKED_CHOICES = 4

Ranking = Callable[[Request, Sequence[Booking], Fleet, float], int]
"""Chooses among valid places for a new task, and returns a position. The first place would finish soonest."""


@dataclass
class Plan:
    fleet: Fleet
    """The fleet as it would be with these bookings."""
    bookings: list[Booking] = field(default_factory=list)
    """New and moved bookings. Each fits once those before it are made."""
    past_fair_share: set[str] = field(default_factory=set)
    """Tasks that were offered only an immediate start, because their users hold a full share, and found none."""
    vetoed: set[str] = field(default_factory=set)
    """Tasks whose best place was not allowed."""
    has_more: bool = False
    """Whether the pass stopped at its limit of moves, so that another pass should follow."""
    promised_late: set[str] = field(default_factory=set)
    """Tasks that were offered only an immediate start, because the advice promises late."""


def plan(
    fleet: Fleet,
    rules: Rules,
    now: float,
    *,
    pending: Sequence[Request] = (),
    waiting: Sequence[Waiting] = (),
    allow: Callable[[Booking], bool] = lambda booking: True,
    ranking: Ranking | None = None,
    advice: Advice | None = None,
) -> Plan:
    """Find places for the `pending` tasks, and earlier places for the `waiting` ones. `fleet` is not changed.

    `allow` is the last check on each booking, so every booking that it allows is made.
    """
    displaced = [request for request in pending if request.displaced]
    others = [request for request in pending if not request.displaced]

    planner = _Planner(fleet.copy(), rules, now, waiting, allow, ranking)
    planner.book_displaced(displaced)
    planner.move_up_paused()
    overdue_tasks = planner.book_overdue(others)
    remaining = [request for request in others if request.task not in overdue_tasks]
    if advice:
        remaining = planner.start_as_advised(remaining, advice)
    postponed = planner.take_turns(remaining)
    planner.book_postponed(postponed)
    return planner.result


class _Postponed(NamedTuple):
    """A task that would rather gamble on a short booking than wait for days."""

    request: Request
    had_safe_place: bool


class _Planner:
    """The state of one pass. Its public methods are the steps of `plan`, in order."""

    def __init__(
        self,
        fleet: Fleet,
        rules: Rules,
        now: float,
        waiting: Sequence[Waiting],
        allow: Callable[[Booking], bool],
        ranking: Ranking | None,
    ) -> None:
        self.result = Plan(fleet)
        self._fleet = fleet
        self._now = now
        self._horizon = now + rules.horizon_seconds
        self._allow = allow
        self._ranking = ranking
        self._start_filter = StartFilter(fleet, now)
        self._fair_shares = FairShares(fleet, rules, now)
        self._has_pause_room = pausing.has_pause_room(fleet)
        self._move_count = 0
        self._movable = {
            item.booking.task: item for item in waiting if item.booking.start > now and item.booking.host in fleet
        }
        starts = sorted(item.booking.start for item in self._movable.values())
        self._far_ahead_from = starts[_TASKS_NEXT_IN_LINE] if len(starts) > _TASKS_NEXT_IN_LINE else inf

    # The steps

    def book_displaced(self, requests: Sequence[Request]) -> None:
        """Let tasks that lost their place choose first, beginning with those that have the least room to move."""
        for request in sorted(requests, key=lambda request: (request.start_by, request.prefer_start_by)):
            self._book_best_place(request)

    def move_up_paused(self) -> None:
        """Let paused tasks move up next. Each has only one card to go on, and holds scarce room until it has ended."""
        paused = [item for item in self._movable.values() if item.request.paused_on]
        for item in sorted(paused, key=lambda item: item.request.expected_gpu_seconds):
            self._move_up(item)
            del self._movable[item.request.task]

    def book_overdue(self, requests: Sequence[Request]) -> set[str]:
        """Let a few tasks that have waited for days choose next, and return their ids."""
        overdue = self._select_overdue(requests)
        for request in overdue:
            is_booked = self._book_best_place(request)
            if not is_booked and request.task not in self.result.vetoed:
                self._keep_place_beyond_horizon(request)
        return {request.task for request in overdue}

    def start_as_advised(self, requests: Sequence[Request], advice: Advice) -> list[Request]:
        """Give the GPUs that are free now to the tasks that the advice values most, and return the other tasks."""
        advised = [request for request in requests if advising.applies_to(request, self._now)]
        started_tasks = self._start_most_valuable(advised, advice) if advised else set()
        if advice.promises_late:
            self.result.promised_late = {request.task for request in advised} - started_tasks
        return [request for request in requests if request.task not in started_tasks]

    def take_turns(self, requests: Sequence[Request]) -> list[_Postponed]:
        """In the site's order, move booked tasks up into time that has come free, and give new tasks what is left.

        Return the tasks that are left for the last step.
        """
        booked_requests = [item.request for item in self._movable.values()]
        postponed = []
        for request in self._fair_shares.in_turn([*booked_requests, *requests], booked=self._movable):
            if item := self._movable.get(request.task):
                self._move_up(item)
                continue
            bounded = self._bound_start(request)
            if bounded is None:
                continue
            booking = self._find_place(bounded)
            if request.gambles and (booking is None or self._is_days_away(booking, request)):
                postponed.append(_Postponed(request, had_safe_place=booking is not None))
            elif booking:
                self._book_ranked_place(bounded, booking)
        return postponed

    def book_postponed(self, postponed: Sequence[_Postponed]) -> None:
        """Let tasks gamble on short bookings in time that nobody has taken, where that saves them days of waiting."""
        for request, had_safe_place in postponed:
            bounded = self._bound_start(request)
            if bounded is None:
                continue
            safe = self._find_place(bounded) if had_safe_place else None
            risky = gamble(bounded, self._fleet, self._now)
            if risky and (safe is None or safe.start > risky.start + PATIENCE_SECONDS):
                self._book_if_allowed(risky)
            elif safe:
                self._book_if_allowed(safe)

    # Booking new tasks

    def _select_overdue(self, requests: Sequence[Request]) -> list[Request]:
        """Return the longest waiting of the overdue tasks that are kept out only by other tasks."""
        overdue = [request for request in requests if is_overdue(request, self._now)]
        if not overdue:
            return []
        with_nothing_booked = StartFilter(self._fleet.emptied(), self._now)
        selected = []
        for request in sorted(overdue, key=lambda request: request.submitted_at):
            if self._fair_shares.is_used_up(request.user) or with_nothing_booked.rules_out(request, self._horizon):
                continue
            selected.append(request)
            if len(selected) == _MAX_OVERDUE_TASKS:
                break
        return selected

    def _keep_place_beyond_horizon(self, request: Request) -> None:
        """Keep other tasks out of a place for the rest of this pass, without promising it.

        Otherwise small tasks would take a part of each hour as it comes within the horizon, and a large task would
        never fit.
        """
        if booking := self._find_place(request):
            self._fleet.book(booking)

    def _start_most_valuable(self, requests: Sequence[Request], advice: Advice) -> set[str]:
        started_tasks: set[str] = set()
        lent_seconds = advising.longest_lent_seconds(self._fleet, self._now)
        if not lent_seconds:
            return started_tasks
        for request in advising.most_valuable_first(advice, requests, lent_seconds):
            at_once = advising.starting_now(request, self._now)
            if self._start_filter.rules_out(at_once, self._now):
                continue
            booking = self._find_place(at_once)
            if booking is None or not advising.is_worth_booking(advice, request, booking, self._fleet):
                continue
            if self._book_if_allowed(booking):
                started_tasks.add(request.task)
                if not advising.longest_lent_seconds(self._fleet, self._now):
                    break
        return started_tasks

    def _book_best_place(self, request: Request) -> bool:
        bounded = self._bound_start(request)
        if bounded is None:
            return False
        booking = self._find_place(bounded)
        if booking is None:
            return False
        return self._book_if_allowed(booking)

    def _book_ranked_place(self, request: Request, best: Booking) -> None:
        """Book the place that the ranking chooses, or fall back on the best one if that is not allowed."""
        chosen = self._ask_ranking(request, best)
        if not self._book_if_allowed(chosen) and chosen is not best:
            self._book_if_allowed(best)

    def _ask_ranking(self, request: Request, best: Booking) -> Booking:
        """Let the ranking choose among the best places on a few hosts. A task with a promise is offered no choice."""
        if self._ranking is None or request.prefer_start_by != inf:
            return best
        choices = [best]
        while len(choices) < _MAX_RANKED_CHOICES:
            tried_hosts = request.avoid | {booking.host for booking in choices}
            other = self._find_place(replace(request, avoid=tried_hosts))
            if other is None or other.host in tried_hosts:
                break
            choices.append(other)
        if len(choices) == 1:
            return best
        return choices[self._ranking(request, choices, self._fleet, self._now)]

    def _bound_start(self, request: Request) -> Request | None:
        """Limit a request to the latest start that it can be promised. Return None if it plainly has no such place."""
        start_by = self._horizon
        if request.task in self.result.promised_late:
            start_by = self._now
        elif not request.displaced and self._fair_shares.is_used_up(request.user):
            self.result.past_fair_share.add(request.task)
            start_by = self._now
        start_by = min(request.start_by, start_by)
        may_start_whole = not self._start_filter.rules_out(request, start_by)
        if may_start_whole or self._may_start_in_pieces(request, start_by):
            return replace(request, start_by=start_by)
        return None

    def _may_start_in_pieces(self, request: Request, start_by: float) -> bool:
        if not request.piece_times or not self._has_pause_room:
            return False
        return not self._start_filter.rules_out(request.in_pieces, start_by)

    def _find_place(self, request: Request) -> Booking | None:
        booking = settle(request, self._fleet, self._now)
        if request.piece_times and self._has_pause_room:
            booking = pausing.first_piece_if_better(request, booking, self._fleet, self._now) or booking
        if booking and meets_deadline(request, booking, self._fleet, self._now):
            return booking
        return None

    def _is_days_away(self, booking: Booking, request: Request) -> bool:
        return booking.start > max(self._now, request.not_before) + PATIENCE_SECONDS

    def _book_if_allowed(self, booking: Booking) -> bool:
        if not self._allow(booking):
            self.result.vetoed.add(booking.task)
            return False
        self.result.past_fair_share.discard(booking.task)
        self.result.vetoed.discard(booking.task)
        self._fair_shares.add(booking, self._fleet)
        self._add_to_plan(booking)
        return True

    def _add_to_plan(self, booking: Booking) -> None:
        self._fleet.book(booking)
        self._start_filter.clear()
        if booking.pause_mib:
            self._has_pause_room = pausing.has_pause_room(self._fleet)
        self.result.bookings.append(booking)

    # Moving booked tasks

    def _move_up(self, item: Waiting) -> None:
        if self._move_count == MAX_MOVES:
            self.result.has_more = True
            return
        old = item.booking
        # The task may have moved or ended after the fleet was read.
        if self._fleet[old.host].bookings.get(old.task) != old:
            return
        new = self._find_earlier_place(item.request, old)
        if new and self._is_worth_moving(item.request, old, new) and self._allow(new):
            self._fleet.release(old)
            self._add_to_plan(new)
            self._move_count += 1

    def _find_earlier_place(self, request: Request, old: Booking) -> Booking | None:
        if old.start >= self._far_ahead_from and not request.paused_on:
            start_by = old.start - (old.start - self._now) * _WORTHWHILE_GAIN_SHARE
            if self._start_filter.rules_out(request, start_by):
                return None
            return place(replace(request, start_by=start_by, is_moving_up=True), self._fleet, self._now)
        # A task that is paused or next in line may move by less than its own length, so its old place counts as free.
        old_calendar = self._fleet[old.host]
        self._fleet.release(old)
        new = place(replace(request, is_moving_up=True), self._fleet, self._now)
        self._fleet.put(old_calendar)
        return new

    def _is_worth_moving(self, request: Request, old: Booking, new: Booking) -> bool:
        if request.expected_end(new) > request.expected_end(old) - _WORTHWHILE_GAIN_SECONDS:
            return False
        return self._expected_end_with_losses(request, new) < self._expected_end_with_losses(request, old)

    def _expected_end_with_losses(self, request: Request, booking: Booking) -> float:
        host = self._fleet[booking.host].host
        seconds = request.run_times[booking.kind].expected_seconds
        return request.expected_end(booking) + risk.expected_delay(host, seconds, resumable=request.resumable)
