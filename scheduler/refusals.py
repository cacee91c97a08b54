"""Why a task does not fit."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from gputide.core.gpus import has_memory, is_model
from gputide.core.units import DAY, HOUR, counted, describe_duration, describe_mib
from scheduler.calendar import Calendar
from scheduler.fairness import Ledger
from scheduler.fleet import Fleet
from scheduler.pieces import meets_deadline
from scheduler.placement import can_place, suitable_gpus
from scheduler.planning import within_horizon
from scheduler.rules import Rules
from scheduler.shorter_bookings import last_resort, settle
from scheduler.types import Host, Request, RunTime

_Need = tuple[str, Callable[[Host], bool], Callable[[], str]]
_FEATURES = {
    "network": "allows tasks to use a network",
    "install": "installs dependencies, which --no-install skips",
    "check": "allows a check without a GPU",
    "share": "lends shares of a GPU",
    "registry": "runs images from {}",
    "hold": "lets you hold GPUs. Its owner has to turn holds on, and say which account there is yours",
}


@dataclass(frozen=True)
class Refusal:
    """A `permanent` refusal is about hardware or an owner's rules: neither waiting nor more lent time would help."""

    reason: str
    message: str
    permanent: bool = False


def never_fits(request: Request, fleet: Fleet) -> Refusal | None:
    """One host of each sort answers for all of them."""
    sorts = (next(iter(group.values())) for group in fleet.groups.values())
    capable = _capable(
        request, sorts if request.host is None else [fleet[request.host]] if request.host in fleet else []
    )
    return capable if isinstance(capable, Refusal) else None


class Obstacles:
    """Finds what stands in the way of requests that a plan left out, by taking obstacles away one at a time."""

    def __init__(self, fleet: Fleet, rules: Rules, now: float, past_fair_share: Container[str] = ()) -> None:
        self._fleet, self._rules, self._now, self._past_fair_share = fleet, rules, now, past_fair_share

    def explain(self, request: Request) -> Refusal:
        hosts = _capable(request, self._fleet)
        if isinstance(hosts, Refusal):
            return hosts
        online = [host for host in hosts if host.online]
        if not online:
            return Refusal("host_offline", "Every host that could run it is offline.")
        near = within_horizon(request, self._rules, self._now)
        if not self._fits(near, self._empty):
            return self._lent_time(request, online)
        if request.task in self._past_fair_share:
            allowance = Ledger(self._fleet, self._rules, self._now).allowance_seconds
            return Refusal(
                "fair_share",
                f"You hold your fair share of promises, {allowance / HOUR:,.0f} GPU-hours. It gets one as your other "
                "tasks end, and starts sooner if GPUs stand idle.",
            )
        if self._idle and settle(near, self._idle, self._now) and not settle(near, self._fleet, self._now):
            return Refusal("gpu_busy", "The GPUs that could run it are lent, but their owners are using them.")
        if (first := settle(near, self._fleet, self._now)) and not meets_deadline(near, first, self._fleet, self._now):
            return Refusal("deadline", "The free time before the deadline is not enough for all of its pieces.")
        if request.start_by == request.not_before:
            return Refusal("slot_taken", "The GPUs, CPUs or memory are booked at that time.")
        return Refusal(
            "fully_booked", "The GPUs, CPUs or memory are booked for all the lent time in which it could run."
        )

    def beyond_horizon(self) -> Refusal:
        days = counted(self._rules.horizon_seconds // DAY, "day")
        return Refusal(
            "beyond_horizon", f"Starts are promised at most {days} ahead. It is booked once its time is that near."
        )

    def _lent_time(self, request: Request, hosts: Sequence[Host]) -> Refusal:
        """The request would not fit even with nothing booked."""
        empty = self._empty
        if self._fits(request, empty):
            return self.beyond_horizon()
        if request.start_by == request.not_before:
            return Refusal("not_lent", f"No suitable GPU is lent from that time for {_needs(request, hosts)}.")
        if request.not_before > self._now + self._rules.horizon_seconds:
            return self.beyond_horizon()
        if self._fits(replace(request, stop_by=inf), empty):
            return Refusal("deadline", f"No lent time before the deadline is long enough for {_needs(request, hosts)}.")
        if self._fits(replace(request, start_by=inf, stop_by=inf), empty):
            return Refusal("starts_too_late", "No lent stretch that is long enough starts early enough.")
        briefest = {kind: RunTime(1, 1) for kind in request.run_times}
        moment = replace(request, run_times=briefest, launch_seconds=0, grace_seconds=0, start_by=inf, stop_by=inf)
        if self._fits(moment, empty):
            advice = "" if request.resumable else " A task that saves its work can span several with --resumable."
            longest = _longest(request, hosts, self._now)
            return Refusal("too_long", f"No lent stretch is long enough for {_needs(request, hosts)}.{longest}{advice}")
        if request.gpus > 1 and self._fits(replace(moment, gpus=1, memory_mib=1), empty):
            return Refusal("too_few_lent", f"No host lends {request.gpus} suitable GPUs at the same time.")
        return Refusal("no_lent_time", "No suitable GPU has lent time ahead. It can run once an owner lends some.")

    def _fits(self, request: Request, fleet: Fleet) -> bool:
        return can_place(request, fleet, self._now, last_resort(request))

    @cached_property
    def _idle(self) -> Fleet | None:
        """The plan as it would be if no owner were using a lent card. None if none is."""
        busy = [calendar for calendar in self._fleet if any(gpu.busy for gpu in calendar.host.gpus)]
        fleet = self._fleet.copy()
        for calendar in busy:
            host = replace(calendar.host, gpus=tuple(replace(gpu, busy=False) for gpu in calendar.host.gpus))
            fleet.put(Calendar.of(host, calendar.bookings.values()))
        return fleet if busy else None

    @cached_property
    def _empty(self) -> Fleet:
        return (self._idle or self._fleet).emptied()


def _longest(request: Request, hosts: Sequence[Host], now: float) -> str:
    if request.gpus != 1:
        return ""
    since = max(now, request.not_before)
    gpus = (gpu for host in hosts for kind in suitable_gpus(request, host).values() for gpu in kind)
    seconds = max(span.end - max(span.start, since) for gpu in gpus for span in gpu.lent)
    return f" The longest is {describe_duration(seconds)}."


def _needs(request: Request, hosts: Sequence[Host]) -> str:
    least = last_resort(request)
    kinds = ((host, kind) for host in hosts for kind in suitable_gpus(request, host) if kind in least)
    shortest = min((least[kind] + request.overhead_on(host) for host, kind in kinds), default=0)
    return f"{describe_duration(shortest)}, counting launch, grace and turnover"


def _capable(request: Request, calendars: Iterable[Calendar]) -> list[Host] | Refusal:
    """Narrow the hosts down need by need. The need that leaves none is the reason."""

    def largest_card(host: Host) -> int:
        return max((gpu.memory_mib or 0 for gpu in host.gpus if is_model(gpu.kind, request.gpu_model)), default=0)

    def matching_cards(host: Host) -> int:
        return max(map(len, suitable_gpus(request, host).values()), default=0)

    def allowed(feature: str) -> _Need:
        reason, _, detail = feature.partition(" ")
        message = f"No suitable host {_FEATURES[reason].format(detail)}."
        return reason, lambda host: feature in host.features, lambda: message

    left = [calendar.host for calendar in calendars if calendar.host.gpus and request.host in (None, calendar.host.id)]
    if not left:
        subject = "That host has not" if request.host else "No host has"
        return Refusal("no_hosts", f"{subject} reported a GPU yet.", permanent=True)
    needs: list[_Need] = [
        (
            "not_allowed",
            lambda host: host.serves(request.user, request.team),
            lambda: f"{'That host is not' if request.host else 'No host is'} lent to you, or to this task's team.",
        ),
        (
            "gpu_model",
            lambda host: any(is_model(gpu.kind, request.gpu_model) for gpu in host.gpus),
            lambda: (
                f"No host has a GPU of the model {request.gpu_model!r}. There are: "
                f"{', '.join(sorted({gpu.kind for host in left for gpu in host.gpus}))}."
            ),
        ),
        (
            "gpu_memory",
            lambda host: has_memory(largest_card(host), request.min_gpu_memory_mib),
            lambda: (
                f"No suitable GPU has {describe_mib(request.min_gpu_memory_mib or 0)} of memory. "
                f"The largest has {describe_mib(max(map(largest_card, left)))}."
            ),
        ),
        (
            "gpu_memory",
            lambda host: largest_card(host) >= (request.share_mib or 0),
            lambda: (
                f"No suitable GPU has {request.share_mib:,} MiB to share out. "
                f"The largest has {max(map(largest_card, left)):,} MiB."
            ),
        ),
        (
            "gpu_count",
            lambda host: matching_cards(host) >= request.gpus,
            lambda: f"No host has {request.gpus} suitable GPUs. The most is {max(map(matching_cards, left))}.",
        ),
        (
            "cpus",
            lambda host: host.cpus >= request.cpus,
            lambda: f"No suitable host offers {request.cpus} CPUs. The most is {max(host.cpus for host in left)}.",
        ),
        (
            "memory",
            lambda host: host.memory_mib >= request.memory_on(host),
            lambda: (
                f"No suitable host offers {describe_mib(request.memory_mib or 0)} of memory. "
                f"The most is {describe_mib(max(host.memory_mib for host in left))}."
            ),
        ),
        *map(allowed, sorted(request.features)),
    ]
    for reason, meets, message in needs:
        remaining = [host for host in left if meets(host)]
        if not remaining:
            return Refusal(reason, message(), permanent=True)
        left = remaining
    return left
