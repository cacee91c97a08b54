"""Why a task does not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf

from gputide.core.gpus import has_memory, is_model
from gputide.core.units import describe_duration, describe_mib
from scheduler.calendar import Calendar
from scheduler.placement import place, suitable_gpus
from scheduler.types import Host, Request, RunTime

_Need = tuple[str, Callable[[Host], bool], Callable[[], str]]
_FEATURES = {
    "network": "allows tasks to use a network",
    "install": "installs dependencies, which --no-install skips",
    "check": "allows a check without a GPU",
    "registry": "runs images from",
}


@dataclass(frozen=True)
class Refusal:
    """A `permanent` refusal is about hardware: neither waiting nor more lent time would help."""

    reason: str
    message: str
    permanent: bool = False


def never_fits(request: Request, hosts: Sequence[Host]) -> Refusal | None:
    capable = _capable(request, hosts)
    return capable if isinstance(capable, Refusal) else None


def explain(request: Request, calendars: Sequence[Calendar], now: float) -> Refusal:
    """Find the obstacle for a request that `place` turned down, by taking obstacles away one at a time."""
    hosts = _capable(request, [calendar.host for calendar in calendars])
    if isinstance(hosts, Refusal):
        return hosts
    online = [host for host in hosts if host.online]
    if not online:
        return Refusal("host_offline", "Every host that could run it is offline.")
    idle = [replace(host, gpus=tuple(replace(gpu, busy=False) for gpu in host.gpus)) for host in online]
    booked = {calendar.host.id: calendar.bookings.values() for calendar in calendars}
    if place(request, (Calendar(host, booked[host.id]) for host in idle), now):
        return Refusal("gpu_busy", "The GPUs that could run it are lent, but their owners are using them.")

    empty = [Calendar(host, ()) for host in idle]
    exact = request.start_by == request.not_before
    if place(request, empty, now):
        when = "at that time" if exact else "for all the lent time in which it could run"
        return Refusal("slot_taken" if exact else "fully_booked", f"The GPUs, CPUs or memory are booked {when}.")
    if exact:
        return Refusal("not_lent", f"No suitable GPU is lent from that time for {_needs(request, idle)}.")
    if place(replace(request, stop_by=inf), empty, now):
        return Refusal("deadline", f"No lent time before the deadline is long enough for {_needs(request, idle)}.")
    if place(replace(request, start_by=inf, stop_by=inf), empty, now):
        return Refusal("starts_too_late", "No lent stretch that is long enough starts early enough.")
    briefest = {kind: RunTime(1, 1) for kind in request.run_times}
    moment = replace(request, run_times=briefest, launch_seconds=0, grace_seconds=0, start_by=inf, stop_by=inf)
    if place(moment, empty, now):
        return Refusal(
            "too_long", f"No lent stretch is long enough for {_needs(request, idle)}.{_longest(request, idle, now)}"
        )
    if request.gpus > 1 and place(replace(moment, gpus=1, memory_mib=1), empty, now):
        return Refusal("too_few_lent", f"No host lends {request.gpus} suitable GPUs at the same time.")
    return Refusal("no_lent_time", "No suitable GPU has lent time ahead. It can run once an owner lends some.")


def _longest(request: Request, hosts: Sequence[Host], now: float) -> str:
    if request.gpus != 1:
        return ""
    since = max(now, request.not_before)
    gpus = (gpu for host in hosts for kind in suitable_gpus(request, host).values() for gpu in kind)
    seconds = max(span.end - max(span.start, since) for gpu in gpus for span in gpu.lent)
    return f" The longest is {describe_duration(seconds)}."


def _needs(request: Request, hosts: Sequence[Host]) -> str:
    kinds = ((host, kind) for host in hosts for kind in suitable_gpus(request, host) if kind in request.run_times)
    shortest = min((request.length_on(host, kind) for host, kind in kinds), default=0)
    return f"{describe_duration(shortest)}, counting launch, grace and turnover"


def _capable(request: Request, hosts: Sequence[Host]) -> list[Host] | Refusal:
    """Narrow the hosts down need by need. The need that leaves none is the reason."""

    def largest_card(host: Host) -> int:
        return max((gpu.memory_mib or 0 for gpu in host.gpus if is_model(gpu.kind, request.gpu_model)), default=0)

    def matching_cards(host: Host) -> int:
        return max(map(len, suitable_gpus(request, host).values()), default=0)

    def allowed(feature: str) -> _Need:
        reason, space, detail = feature.partition(" ")
        message = f"No suitable host {_FEATURES[reason]}{space}{detail}."
        return reason, lambda host: feature in host.features, lambda: message

    left = [host for host in hosts if host.gpus and request.host in (None, host.id)]
    if not left:
        subject = "That host has not" if request.host else "No host has"
        return Refusal("no_hosts", f"{subject} reported a GPU yet.", permanent=True)
    needs: list[_Need] = [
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
