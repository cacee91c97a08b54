"""The reservation that a task would get now. A quote holds nothing."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf

from django.conf import settings
from django.utils import timezone

import scheduler
from gputide.core.units import counted, describe_duration
from reservations.models import Host, Task
from reservations.models.tasks import Estimate
from reservations.services import estimates, planning, snapshots, terms
from reservations.services.clock import instant, seconds
from reservations.services.estimates import Estimates

_MAX_ALTERNATIVES = 3
_NOVELTIES = {"new_variant": "this variant", "new_gpu": "this kind of GPU"}


@dataclass(frozen=True)
class Offer:
    host: Host
    gpu_kind: str
    network: bool
    planned_start: datetime
    promised_start: datetime
    expected_end: datetime | None
    reserved_until: datetime
    prediction: Estimate


@dataclass(frozen=True)
class Quote:
    reason: str
    message: str
    offer: Offer | None = None
    prediction: Estimate | None = None
    alternatives: list[Offer] = field(default_factory=list)
    runnable: bool = True

    @property
    def fits(self) -> bool:
        return self.offer is not None


def quote(task: Task) -> Quote:
    """`task` is a draft, which has not been saved."""
    now = timezone.now()
    hosts = snapshots.fleet(now)
    choices = estimates.choices(task, hosts)
    outcome = fit(task, choices, hosts, now)
    calendars = [scheduler.Calendar(host) for host in hosts]
    wish = terms.request(task, choices[0], now)

    if isinstance(outcome, scheduler.Booking):
        best = _offer(task, outcome, choices, now)
        others = [
            booking for booking in scheduler.offers(wish, calendars, now.timestamp()) if booking.kind != outcome.kind
        ]
        return Quote("fits", rests_on(best.prediction), best, best.prediction, _one_each(task, others, choices, now))

    # What would fit: the same task, without its limits on when.
    sometime = replace(wish, start_by=terms.horizon(now).timestamp(), stop_by=inf)
    others = scheduler.offers(sometime, calendars, now.timestamp())
    unbound = copy(task)
    unbound.latest_start = unbound.deadline = None
    shortest = min(choices[0].values(), key=lambda estimate: estimate.reserved_seconds, default=None)
    alternatives = _one_each(unbound, others, choices, now)
    return Quote(outcome.reason, outcome.message, None, shortest, alternatives, runnable=not outcome.permanent)


def fit(
    task: Task, choices: Sequence[Estimates], hosts: Sequence[scheduler.Host], now: datetime
) -> scheduler.Booking | scheduler.Refusal:
    far = planning.is_beyond_horizon(task, now)
    if far and task.start_at:
        # It gets no promise yet, but a time that is not even lent is refused now rather than on the day.
        hosts = snapshots.load([host.id for host in hosts], task.start_at)
    asks = [terms.request(task, times, now) for times in choices]
    outcome = scheduler.first_fit(asks, [scheduler.Calendar(host) for host in hosts], now.timestamp())
    if isinstance(outcome, scheduler.Booking):
        return planning.worded(None, task) if far else outcome
    return planning.worded(None if far and not task.start_at and not outcome.permanent else outcome, task)


def rests_on(estimate: Estimate) -> str:
    """Say what is booked, and why that long."""
    reserved = describe_duration(estimate.reserved_seconds)
    if estimate.expected_seconds is None or estimate.chance is None:
        if estimate.basis == "stated":
            return f"Reserved for {reserved}, as stated."
        default = describe_duration(settings.DEFAULT_RUN_SECONDS)
        booked = f"the default of {default}" if reserved == default else f"{reserved} (the default is {default})"
        return f"There is no history to predict this workload from yet, so it is reserved for {booked}."
    runs = counted(estimate.runs, "finished run")
    if estimate.basis == "new_workload":
        source = f"This workload has {runs}, so the estimate is a rough one"
    else:
        novelty = f", none with {_NOVELTIES[estimate.basis]}" if estimate.basis in _NOVELTIES else ""
        source = f"Predicted from {runs}{novelty}"
    stated = ", as stated" if estimate.basis == "stated" else ""
    return (
        f"{source}: likely {describe_duration(estimate.expected_seconds)}. "
        f"Reserved for {reserved}{stated}, with an estimated {estimate.chance:.1%} chance of finishing."
    )


def _one_each(
    task: Task, candidates: Sequence[scheduler.Booking], choices: Sequence[Estimates], now: datetime
) -> list[Offer]:
    best_of_kind: dict[str, scheduler.Booking] = {}
    for booking in candidates:
        best_of_kind.setdefault(booking.kind, booking)
    return [_offer(task, booking, choices, now) for booking in list(best_of_kind.values())[:_MAX_ALTERNATIVES]]


def _offer(task: Task, booking: scheduler.Booking, choices: Sequence[Estimates], now: datetime) -> Offer:
    estimate = estimates.chosen(choices, booking)[booking.kind]
    start = instant(booking.start)
    return Offer(
        host=Host.objects.get(pk=booking.host),
        gpu_kind=booking.kind,
        network=task.network,
        planned_start=start,
        promised_start=terms.promise(task, booking, now),
        expected_end=estimate.expected_end(start),
        reserved_until=start + seconds(terms.launch_seconds(task) + booking.run_seconds),
        prediction=estimate,
    )
