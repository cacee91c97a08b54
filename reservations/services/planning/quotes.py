"""The reservation that a task would get now. A quote holds nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf

from django.conf import settings
from django.utils import timezone

import scheduler
from gputide.core.reason_codes import QUOTA_REASONS, Reason
from gputide.core.units import MINUTE, counted, describe_bytes, describe_duration
from reservations.messages import Message
from reservations.models import Host, Task
from reservations.models.tasks import Estimate
from reservations.services.base.clock import instant
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import right_sizing, scheduler_requests, standby
from reservations.services.prediction import estimates, learned_model
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas import quota_rules
from reservations.services.quotas.ledger import QuotaLedger

_MAX_ALTERNATIVES = 3
_NOVELTIES = {"new_variant": "this variant", "new_gpu": "this kind of GPU"}


@dataclass(frozen=True)
class Piece:
    host: Host
    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


@dataclass(frozen=True)
class Offer:
    host: Host
    gpu_kind: str
    network: bool
    gpu_share_mib: int | None
    planned_start: datetime
    promised_start: datetime
    expected_end: datetime | None
    reserved_until: datetime
    prediction: Estimate
    pieces: list[Piece]
    """Only the first is promised. The others are where a resumable task would go on, as the plan stands."""

    @property
    def gpu_model(self) -> str:
        return self.gpu_kind.removesuffix(" (simulated)")


@dataclass(frozen=True)
class Smaller:
    """What right-sizing would make of the task."""

    cpus: int
    memory_mib: int | None
    planned_start: datetime | None
    message: str


@dataclass(frozen=True)
class Quote:
    reason: Reason
    message: Message
    offer: Offer | None = None
    prediction: Estimate | None = None
    alternatives: list[Offer] = field(default_factory=list)
    runnable: bool = True
    transfer_seconds: int = 0
    right_size: Smaller | None = None

    @property
    def fits(self) -> bool:
        return self.offer is not None


def quote(task: Task) -> Quote:
    """`task` is a draft, which has not been saved."""
    now = timezone.now()
    fleet = fleet_cache.fleet(now)
    found, smaller = _quote(task, fleet, now), task.copy()
    if task.resources.untrimmed or not right_sizing.trim(smaller):
        return found
    other = None if task.standby else fit(estimates.forecast(smaller, fleet), fleet, now)
    start = instant(other.start) if isinstance(other, scheduler.Booking) else None
    gain = ", and would fit" if start and not found.offer else ""
    if start and found.offer and (sooner := (found.offer.planned_start - start).total_seconds()) >= MINUTE:
        gain = f", and start {describe_duration(sooner // MINUTE * MINUTE)} sooner"
    message = "You asked for {}; {} should be as fast{}.".format(*right_sizing.described(smaller), gain)
    return replace(found, right_size=Smaller(smaller.resources.cpus, smaller.resources.memory_mib, start, message))


def _quote(task: Task, fleet: scheduler.Fleet, now: datetime) -> Quote:
    forecast = estimates.forecast(task, fleet)
    if task.standby:
        prospect = standby.prospect(forecast, fleet, now)
        return Quote(prospect.reason, prospect.message, runnable=not prospect.permanent)
    outcome = fit(forecast, fleet, now)
    wish = scheduler_requests.request(task, forecast.run_times(), now)
    horizon = now.timestamp() + settings.RULES.horizon_seconds

    if isinstance(outcome, scheduler.Booking):
        other_kinds = {kind: time for kind, time in wish.run_times.items() if kind != outcome.kind}
        elsewhere = replace(wish, run_times=other_kinds, start_by=min(wish.start_by, horizon))
        others = scheduler.offers(elsewhere, fleet, now.timestamp())[:_MAX_ALTERNATIVES]
        best, *alternatives = _offers(forecast, [outcome, *others], fleet, now)
        message = rests_on(best.prediction, resumable=task.timing.resumable) + _transfer(task)
        return Quote(
            Reason.FITS,
            Message.from_text(message),
            best,
            best.prediction,
            alternatives,
            transfer_seconds=task.transfer_seconds,
        )

    # What would fit: the same task, without its limits on when.
    sometime = replace(wish, start_by=horizon, stop_by=inf)
    others = (
        []
        if outcome.reason == Reason.FAIR_SHARE or outcome.reason in QUOTA_REASONS
        else scheduler.offers(sometime, fleet, now.timestamp())
    )
    unbound = task.copy()
    unbound.timing.not_before = task.timing.start_at or task.timing.not_before
    unbound.timing.start_at = unbound.timing.latest_start = unbound.timing.deadline = None
    alternatives = _offers(replace(forecast, task=unbound), others[:_MAX_ALTERNATIVES], fleet, now)
    shortest = min(forecast.estimates().values(), key=lambda estimate: estimate.reserved_seconds, default=None)
    return Quote(
        outcome.reason, outcome.message, None, shortest, alternatives, not outcome.permanent, task.transfer_seconds
    )


def fit(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> scheduler.Booking | Refusal:
    """What a planning pass would do with this task alone."""
    task = forecast.task
    if never := quota_rules.never_allows(task):
        return never
    ledger = QuotaLedger([task], now)
    if task.timing.start_at and scheduler_requests.is_beyond_horizon(task, now):
        # It gets no promise yet, but a time that is not even lent is refused now rather than on the day.
        fleet = fleet_cache.load([calendar.host.id for calendar in fleet], task.timing.start_at)
    request = ledger.fitted(scheduler_requests.request(task, forecast.run_times(), now))
    result = scheduler.plan(
        fleet, settings.RULES, now.timestamp(), pending=[request], allow=ledger.take, ranking=learned_model.ranking()
    )
    if result.bookings:
        return result.bookings[0]
    refusal = scheduler.Obstacles(fleet, settings.RULES, now.timestamp(), result.past_fair_share).explain(request)
    if result.vetoed or not (refusal.permanent or ledger.take_unplaced(task)):
        return ledger.excesses[task.pk].refusal()
    return Refusal.from_scheduler(refusal)


def rests_on(estimate: Estimate, *, resumable: bool = False) -> str:
    """Say what is booked, and why that long."""
    reserved = describe_duration(estimate.reserved_seconds)
    stated = ", as stated" if estimate.basis == "stated" else ""
    booked = f"This piece is reserved for {reserved}" if resumable else f"Reserved for {reserved}{stated}"
    if estimate.expected_seconds is None or estimate.chance is None:
        if stated:
            return f"{booked}."
        default = describe_duration(settings.RULES.default_run_seconds)
        length = f"the default of {default}" if reserved == default else f"{reserved} (the default is {default})"
        return f"There is no history to predict this workload from yet, so it is reserved for {length}."
    runs = counted(estimate.runs, "finished run")
    if estimate.basis == "new_workload":
        source = f"This workload has {runs}, so the estimate is a rough one"
    else:
        novelty = f", none with {_NOVELTIES[estimate.basis]}" if estimate.basis in _NOVELTIES else ""
        source = f"Predicted from {runs}{novelty}"
    return (
        f"{source}: likely {describe_duration(estimate.expected_seconds)}. "
        f"{booked}, with an estimated {estimate.chance:.1%} chance of finishing{' in it' if resumable else ''}."
    )


def _transfer(task: Task) -> str:
    if not task.transfer_seconds:
        return ""
    size, time = describe_bytes(task.input_bytes), describe_duration(task.transfer_seconds)
    return f" Apart from that, {time} is allowed before the start for bringing its {size} to the host."


def _hosts(ids: Iterable[str]) -> dict[str, Host]:
    return Host.objects.select_related("owner").only("name", "isolation", "owner__username").in_bulk(list(ids))


def _offers(
    forecast: Forecast, bookings: list[scheduler.Booking], fleet: scheduler.Fleet, now: datetime
) -> list[Offer]:
    hosts = _hosts(booking.host for booking in bookings)
    return [_offer(forecast, booking, hosts, fleet, now) for booking in bookings]


def _offer(
    forecast: Forecast, booking: scheduler.Booking, hosts: dict[str, Host], fleet: scheduler.Fleet, now: datetime
) -> Offer:
    task, estimate = forecast.task, forecast.estimates(booking)[booking.kind]
    start, pieces = instant(booking.start), [booking]
    expected_end = estimate.expected_end(start)
    if task.timing.resumable and (expected_end or task.timing.time_seconds):
        times = forecast.run_times()
        pieces, end = scheduler.pieces(scheduler_requests.request(task, times, now), booking, fleet, now.timestamp())
        expected_end = None if end is None else instant(end)
        if (
            task.timing.time_seconds and estimate.expected_seconds
        ):  # all of a stated time is laid out, whatever history says
            in_full = {kind: replace(time, expected_seconds=time.reserved_seconds) for kind, time in times.items()}
            pieces, _ = scheduler.pieces(
                scheduler_requests.request(task, in_full, now), booking, fleet, now.timestamp()
            )
    if unread := {piece.host for piece in pieces} - hosts.keys():
        hosts |= _hosts(unread)

    def reserved_until(piece: scheduler.Booking) -> datetime:
        return instant(piece.start + scheduler_requests.launch_seconds(task) + piece.run_seconds)

    return Offer(
        host=hosts[booking.host],
        gpu_kind=booking.kind,
        network=task.program.network,
        gpu_share_mib=task.resources.gpu_share_mib,
        planned_start=start,
        promised_start=scheduler_requests.promise(task, booking, now),
        expected_end=expected_end,
        reserved_until=reserved_until(booking),
        prediction=estimate,
        pieces=[Piece(hosts[piece.host], instant(piece.start), reserved_until(piece)) for piece in pieces],
    )
