"""Whose turn it is to choose a place, and who has been promised enough."""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from heapq import heapify, heappop, heappush
from operator import attrgetter

from gputide.core.units import DAY, HOUR
from scheduler.calendar import Held
from scheduler.fleet import Fleet
from scheduler.rules import Order, Rules
from scheduler.types import Booking, Request

OVERDUE_SECONDS = 3 * DAY
"""A task that has waited this long chooses before others, whatever the site's order."""

_SHARES_KEPT_FOR_NEWCOMERS = 3
# Under SRTF, a booked task counts as this share of its size, so only a much shorter task passes it.
_BOOKED_SIZE_SHARE = 0.25
_BY_SUBMISSION = attrgetter("submitted_at")


class FairShares:
    """What each user has booked, compared with what is lent within the horizon."""

    def __init__(self, fleet: Fleet, rules: Rules, now: float) -> None:
        self._calendars = list(fleet)
        self._rules = rules
        self._now = now
        self._held_by_user: dict[str, Held] = {}

    def add(self, booking: Booking, fleet: Fleet) -> None:
        added = fleet[booking.host].weigh(booking)
        self._held_by_user[booking.user] = self._held_by(booking.user).plus(added)

    @cached_property
    def allowance_seconds(self) -> float:
        """The GPU time that one user may be promised.

        It is an equal share of the lent time, with a few shares kept for newcomers. It is never less than an equal
        share of one day on every GPU.
        """
        users: set[str] = set()
        for held_by_user in self._held_on_each_host:
            users.update(held_by_user)
        user_count = max(1, len(users))
        gpu_count = sum(len(calendar.host.gpus) for calendar in self._calendars)
        share = max(1 / (user_count + _SHARES_KEPT_FOR_NEWCOMERS), self._rules.fair_share)
        return max(self._lent.gpus * share, DAY * gpu_count / user_count)

    def is_used_up(self, user: str) -> bool:
        """Return whether a user holds their whole allowance.

        Until then a task of any size is promised. Otherwise a task larger than the allowance never would be.
        """
        gpu_seconds = self._held_by(user).gpus
        return gpu_seconds > 0 and gpu_seconds >= self.allowance_seconds

    def in_turn(self, requests: Iterable[Request], booked: Container[str] = ()) -> Iterator[Request]:
        """Yield requests in the site's order. Under DRF, each turn depends on the bookings added since the last."""
        if self._rules.order is Order.FIFO:
            return iter(sorted(requests, key=_BY_SUBMISSION))
        if self._rules.order is Order.SRTF:
            return iter(_shortest_first(requests, booked))
        return self._smallest_share_first(requests)

    def _smallest_share_first(self, requests: Iterable[Request]) -> Iterator[Request]:
        queues: dict[str, deque[Request]] = defaultdict(deque)
        for request in sorted(requests, key=_BY_SUBMISSION):
            queues[request.user].append(request)

        def next_turn(user: str) -> tuple[float, float, str]:
            return self._dominant_share(user), queues[user][0].submitted_at, user

        turns = [next_turn(user) for user in queues]
        heapify(turns)
        while turns:
            _, _, user = heappop(turns)
            yield queues[user].popleft()
            if queues[user]:
                heappush(turns, next_turn(user))

    def _dominant_share(self, user: str) -> float:
        return max(held / max(lent, 1) for held, lent in zip(self._held_by(user), self._lent, strict=True))

    def _held_by(self, user: str) -> Held:
        if user not in self._held_by_user:
            parts = [held_by_user[user] for held_by_user in self._held_on_each_host if user in held_by_user]
            self._held_by_user[user] = _total(parts)
        return self._held_by_user[user]

    @cached_property
    def _held_on_each_host(self) -> list[dict[str, Held]]:
        return [calendar.held for calendar in self._calendars]

    @cached_property
    def _lent(self) -> Held:
        # The period begins on the hour, so that each calendar can reuse its cached answer.
        since = self._now // HOUR * HOUR
        until = since + self._rules.horizon_seconds
        return _total([calendar.lent_within(since, until) for calendar in self._calendars])


def is_overdue(request: Request, now: float) -> bool:
    waiting_since = max(request.submitted_at, request.not_before)
    return now - waiting_since > OVERDUE_SECONDS


def _shortest_first(requests: Iterable[Request], booked: Container[str]) -> list[Request]:
    def size_then_age(request: Request) -> tuple[float, float]:
        size = request.expected_gpu_seconds
        if request.task in booked:
            size *= _BOOKED_SIZE_SHARE
        return size, request.submitted_at

    return sorted(requests, key=size_then_age)


def _total(parts: list[Held]) -> Held:
    if not parts:
        return Held()
    gpus, cpus, memory_mib = zip(*parts, strict=True)
    return Held(sum(gpus), sum(cpus), sum(memory_mib))
