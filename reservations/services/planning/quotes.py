"""Working out the reservation that a task would get if it were submitted now. A quote books nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf

from django.conf import settings
from django.utils import timezone

import scheduler
from gputide.core.reason_codes import QUOTA_REASONS, Reason
from gputide.core.units import MINUTE, counted, describe_bytes, describe_duration
from reservations.messages import Message, TaskMessage
from reservations.models import Host, Task
from reservations.models.hosts import model_of
from reservations.models.tasks import Estimate
from reservations.services.base.clock import instant
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import piece_words, right_sizing, scheduler_requests, single_task, standby
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast

_MAX_ALTERNATIVES = 3
# By the basis of an estimate, what none of the past runs had.
_UNSEEN_BY_BASIS = {"new_variant": "this variant", "new_gpu": "this kind of GPU"}
_BASES_WITHOUT_HISTORY = ("no_history", "new_workload")


@dataclass(frozen=True)
class Piece:
    """One of the reservations in which a task would run. A resumable or a paused task may have several."""

    host: Host
    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


@dataclass(frozen=True)
class Offer:
    """A place that a task could have, with its times."""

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
    """Only the first piece is promised. The others show where the task would go on, as the plan stands."""
    pauses: bool
    """Whether the task would be paused between its pieces."""

    @property
    def gpu_model(self) -> str:
        return model_of(self.gpu_kind)


@dataclass(frozen=True)
class RightSizeSuggestion:
    """What right-sizing would give the task, and when the task would then start."""

    cpus: int
    memory_mib: int | None
    planned_start: datetime | None
    message: str


@dataclass(frozen=True)
class Quote:
    """An offer with its alternatives, or the reason why there is no offer."""

    reason: Reason
    message: Message
    offer: Offer | None = None
    prediction: Estimate | None = None
    alternatives: list[Offer] = field(default_factory=list)
    runnable: bool = True
    """This is False if no host could ever run the task."""
    transfer_seconds: int = 0
    right_size: RightSizeSuggestion | None = None

    @property
    def fits(self) -> bool:
        return self.offer is not None


def quote(task: Task) -> Quote:
    """Say where and when an unsaved task would run, or why it would not."""
    now = timezone.now()
    fleet = fleet_cache.fleet(now)
    forecast = estimates.forecast(task, fleet)
    if task.standby:
        as_asked = _quote_standby_task(forecast, fleet, now)
    else:
        as_asked = _quote_guaranteed_task(forecast, fleet, now)
    suggestion = _suggest_right_size(task, as_asked.offer, fleet, now)
    return replace(as_asked, right_size=suggestion)


def explain_estimate(estimate: Estimate, *, resumable: bool = False) -> str:
    """Say how much time is booked, and why that much."""
    reserved_time = describe_duration(estimate.reserved_seconds)
    is_stated = estimate.basis == "stated"
    if resumable:
        booked = f"This piece is reserved for {reserved_time}"
    elif is_stated:
        booked = f"Reserved for {reserved_time}, as stated"
    else:
        booked = f"Reserved for {reserved_time}"

    if estimate.expected_seconds is None or estimate.chance is None:
        return f"{booked}." if is_stated else _explain_default_time(reserved_time)
    likely_time = describe_duration(estimate.expected_seconds)
    finishing = "finishing in it" if resumable else "finishing"
    return (
        f"{_describe_history(estimate)}: likely {likely_time}. {_describe_coefficient(estimate)}"
        f"{booked}, with an estimated {estimate.chance:.1%} chance of {finishing}."
    )


def _quote_standby_task(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> Quote:
    outlook = standby.explain_outlook(forecast, fleet, now)
    return Quote(outlook.reason, outlook.message, runnable=not outlook.permanent)


def _quote_guaranteed_task(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> Quote:
    outcome = single_task.plan_alone(forecast, fleet, now)
    if isinstance(outcome, Refusal):
        return _quote_refusal(forecast, outcome, fleet, now)
    return _quote_booking(forecast, outcome, fleet, now)


def _quote_booking(forecast: Forecast, booking: scheduler.Booking, fleet: scheduler.Fleet, now: datetime) -> Quote:
    """Offer the booking. The alternatives are the best places on other kinds of GPU."""
    task = forecast.task
    request = scheduler_requests.from_forecast(forecast, now)
    other_run_times = {kind: run_time for kind, run_time in request.run_times.items() if kind != booking.kind}
    on_other_kinds = replace(request, run_times=other_run_times, start_by=min(request.start_by, _horizon(now)))
    other_bookings = scheduler.offers(on_other_kinds, fleet, now.timestamp())[:_MAX_ALTERNATIVES]
    offer, *alternatives = build_offers(forecast, [booking, *other_bookings], fleet, now)

    explanation = explain_estimate(offer.prediction, resumable=task.timing.resumable or offer.pauses)
    if task.is_check:
        check_time = describe_duration(offer.prediction.reserved_seconds)
        explanation = f"A check starts now and runs for {check_time}, whatever other times are given."
    elif offer.pauses and len(offer.pieces) > 1 and offer.expected_end:
        total_seconds = task.timing.time_seconds or offer.prediction.expected_seconds or 0
        spans = [(piece.start, piece.end) for piece in offer.pieces]
        explanation = f"{piece_words.explain_pauses(total_seconds, spans)} {explanation}"
    elif booking.pause_seconds and not task.timing.time_seconds and not task.timing.resumable:
        explanation += " If it cannot run on after that, it is paused, provided that the host has room for it."
    if task.transfer_seconds:
        explanation += f" {_explain_transfer_time(task)}"
    if task.program.network and offer.host.allowed_hosts:
        explanation += f" On that host, its network reaches only {', '.join(offer.host.allowed_hosts)}."
    message = Message.from_text(explanation)
    if _would_gain_from_a_trial(task, offer.prediction):
        message = Message.join(message, TaskMessage.TRIAL_OFFERED())
    return Quote(
        reason=Reason.FITS,
        message=message,
        offer=offer,
        prediction=offer.prediction,
        alternatives=alternatives,
        transfer_seconds=task.transfer_seconds,
    )


def _would_gain_from_a_trial(task: Task, estimate: Estimate) -> bool:
    """A template's history is the whole site's, so it soon has one."""
    return estimate.basis in _BASES_WITHOUT_HISTORY and not task.is_interactive and not task.program.template


def _quote_refusal(forecast: Forecast, refusal: Refusal, fleet: scheduler.Fleet, now: datetime) -> Quote:
    """Give the reason. The alternatives are the places that the task could have if it might start and end later."""
    if refusal.reason in (Reason.FAIR_SHARE, Reason.PROMISED_LATE) or refusal.reason in QUOTA_REASONS:
        alternatives = []
    else:
        alternatives = _find_later_offers(forecast, fleet, now)
    shortest = min(forecast.estimates().values(), key=lambda estimate: estimate.reserved_seconds, default=None)
    message = refusal.message
    cause = forecast.task.why_never_paused
    if refusal.reason == Reason.TOO_LONG and cause and any(calendar.host.pause_room_mib for calendar in fleet):
        message = Message.join(message, Message.from_text(f"It cannot be paused between stretches, since {cause}."))
    return Quote(
        reason=refusal.reason,
        message=message,
        prediction=shortest,
        alternatives=alternatives,
        runnable=not refusal.permanent,
        transfer_seconds=forecast.task.transfer_seconds,
    )


def _find_later_offers(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> list[Offer]:
    task = forecast.task
    request = scheduler_requests.from_forecast(forecast, now)
    at_any_later_time = replace(request, start_by=_horizon(now), stop_by=inf)
    bookings = scheduler.offers(at_any_later_time, fleet, now.timestamp())[:_MAX_ALTERNATIVES]

    flexible_task = task.copy()
    flexible_task.timing.not_before = task.timing.start_at or task.timing.not_before
    flexible_task.timing.start_at = None
    flexible_task.timing.end_at = None
    flexible_task.timing.latest_start = None
    flexible_task.timing.deadline = None
    return build_offers(replace(forecast, task=flexible_task), bookings, fleet, now)


def _horizon(now: datetime) -> float:
    return now.timestamp() + settings.RULES.horizon_seconds


def _suggest_right_size(
    task: Task, offer: Offer | None, fleet: scheduler.Fleet, now: datetime
) -> RightSizeSuggestion | None:
    """Return None if the task has been right-sized already, or has nothing to give up."""
    if task.resources.untrimmed:
        return None
    smaller_task = task.copy()
    was_trimmed = right_sizing.trim(smaller_task)
    if not was_trimmed:
        return None

    planned_start = None
    if not task.standby:
        outcome = single_task.plan_alone(estimates.forecast(smaller_task, fleet), fleet, now)
        if isinstance(outcome, scheduler.Booking):
            planned_start = instant(outcome.start)
    asked, enough = right_sizing.describe_sizes(smaller_task)
    gain = _describe_gain(offer, planned_start)
    return RightSizeSuggestion(
        cpus=smaller_task.resources.cpus,
        memory_mib=smaller_task.resources.memory_mib,
        planned_start=planned_start,
        message=f"You asked for {asked}; {enough} should be as fast{gain}.",
    )


def _describe_gain(offer: Offer | None, start_if_smaller: datetime | None) -> str:
    """Return a clause that says what the smaller task would gain over the offer, if anything."""
    if start_if_smaller is None:
        return ""
    if offer is None:
        return ", and would fit"
    minutes_sooner = (offer.planned_start - start_if_smaller).total_seconds() // MINUTE
    if minutes_sooner < 1:
        return ""
    return f", and start {describe_duration(minutes_sooner * MINUTE)} sooner"


def _explain_default_time(reserved_time: str) -> str:
    default_time = describe_duration(settings.RULES.default_run_seconds)
    if reserved_time == default_time:
        length = f"the default of {default_time}"
    else:
        length = f"{reserved_time} (the default is {default_time})"
    return f"There is no history to predict this workload from yet, so it is reserved for {length}."


def _describe_history(estimate: Estimate) -> str:
    if estimate.is_from_trial:
        return "Predicted from a trial of this command"
    runs = counted(estimate.runs, "finished run")
    if estimate.basis == "new_workload":
        return f"This workload has {runs}, so the estimate is a rough one"
    if unseen := _UNSEEN_BY_BASIS.get(estimate.basis):
        return f"Predicted from {runs}, none with {unseen}"
    return f"Predicted from {runs}"


def _describe_coefficient(estimate: Estimate) -> str:
    """Return a sentence with a space after it, or nothing unless the paper's method has made the estimate."""
    if estimate.coefficient is None:
        return ""
    variants = "trained" if estimate.basis == "trained" else "untrained"
    return f"USGBDT scales that estimate by {estimate.coefficient:.2f}, its coefficient for {variants} variants. "


def _explain_transfer_time(task: Task) -> str:
    size = describe_bytes(task.input_bytes)
    transfer_time = describe_duration(task.transfer_seconds)
    return f"Apart from that, {transfer_time} is allowed before the start for bringing its {size} to the host."


def build_offers(
    forecast: Forecast, bookings: list[scheduler.Booking], fleet: scheduler.Fleet, now: datetime
) -> list[Offer]:
    hosts = _load_hosts(booking.host for booking in bookings)
    return [_build_offer(forecast, booking, hosts, fleet, now) for booking in bookings]


def _build_offer(
    forecast: Forecast, booking: scheduler.Booking, hosts: dict[str, Host], fleet: scheduler.Fleet, now: datetime
) -> Offer:
    """The hosts of later pieces are added to `hosts`, so that the next offer need not load them again."""
    task = forecast.task
    estimate = forecast.estimates(booking)[booking.kind]
    piece_bookings, expected_end = _lay_out_pieces(forecast, estimate, booking, fleet, now)
    if missing_host_ids := {piece.host for piece in piece_bookings} - hosts.keys():
        hosts.update(_load_hosts(missing_host_ids))
    pieces = [Piece(hosts[piece.host], instant(piece.start), _reserved_until(task, piece)) for piece in piece_bookings]
    return Offer(
        host=hosts[booking.host],
        gpu_kind=booking.kind,
        network=task.program.network,
        gpu_share_mib=task.resources.gpu_share_mib,
        planned_start=instant(booking.start),
        promised_start=scheduler_requests.start_to_promise(task, booking, now),
        expected_end=expected_end,
        reserved_until=_reserved_until(task, booking),
        prediction=estimate,
        pieces=pieces,
        pauses=booking.pause_mib > 0,
    )


def _lay_out_pieces(
    forecast: Forecast, estimate: Estimate, first_piece: scheduler.Booking, fleet: scheduler.Fleet, now: datetime
) -> tuple[list[scheduler.Booking], datetime | None]:
    """Return the bookings in which the task would run, and its expected end if that is known."""
    task = forecast.task
    expected_end = estimate.expected_end(instant(first_piece.start))
    has_known_length = expected_end or task.timing.time_seconds
    if not (task.timing.resumable or first_piece.pause_mib) or not has_known_length:
        return [first_piece], expected_end
    request = scheduler_requests.from_forecast(forecast, now)
    if first_piece.pause_mib:
        request = request.in_pieces
    pieces, end = scheduler.pieces(request, first_piece, fleet, now.timestamp())
    if task.timing.time_seconds and estimate.expected_seconds:
        # All of a stated time is laid out, even if the task's history says that it will end sooner.
        full_times = {
            kind: replace(time, expected_seconds=time.reserved_seconds) for kind, time in request.run_times.items()
        }
        pieces, _ = scheduler.pieces(replace(request, run_times=full_times), first_piece, fleet, now.timestamp())
    expected_end = None if end is None else instant(end)
    return pieces, expected_end


def _reserved_until(task: Task, booking: scheduler.Booking) -> datetime:
    return instant(booking.start + scheduler_requests.launch_seconds(task) + booking.run_seconds)


def _load_hosts(host_ids: Iterable[str]) -> dict[str, Host]:
    hosts = Host.objects.select_related("owner").only("name", "isolation", "owner__username")
    return hosts.in_bulk(list(host_ids))
