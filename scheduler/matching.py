"""Which hosts and GPUs could run a task, whatever is booked on them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gputide.core.gpus import has_memory, is_model
from scheduler import risk
from scheduler.calendar import Need
from scheduler.types import CPUS_ONLY, NO_GPU, Gpu, Host, Pool, Request

# A start that misses an earlier promise ranks as if the task finished this much later.
_LATE_PENALTY_SECONDS = 2.0**36


class Match(NamedTuple):
    """A request as it applies to one kind of GPU, on hosts that are alike."""

    kind: str
    pool: Pool
    need: Need
    length: int
    """The seconds that a gap must hold, counting the overhead."""
    latest_start: float
    takes_seconds: float
    """The expected run time, plus the delay to expect from losing the host, plus any penalty."""
    preference: int
    """How well the host's risk suits the task. Less is better."""

    def ranked_finish(self, request: Request, start: float) -> float:
        """Return the finish by which a place is ranked, which includes penalties."""
        finish = start + self.takes_seconds
        if start > request.prefer_start_by:
            return finish + _LATE_PENALTY_SECONDS
        return finish


def matches_on(request: Request, host: Host, floors: Mapping[str, int] | None) -> Iterator[Match]:
    """Yield a match for each kind of GPU on which the host could run the task."""
    need = Need(request.gpus, request.share_mib, request.cpus, request.memory_on(host))
    is_large_enough = need.cpus <= host.cpus and need.memory_mib <= host.memory_mib
    if not (host.online and is_large_enough and host.allows(request)):
        return
    if request.needs_pause_room and not host.pause_room_mib:
        return
    gpus_by_kind = suitable_gpus(request, host) if request.gpus else {NO_GPU: [], CPUS_ONLY: []}
    for kind, gpus in gpus_by_kind.items():
        time = request.run_times.get(kind)
        if time is None or len(gpus) < request.gpus:
            continue
        run_seconds = floors[kind] if floors else time.reserved_seconds
        length = run_seconds + request.overhead_on(host)
        latest_start = min(request.start_by, request.stop_by - run_seconds - request.launch_seconds)
        expected_seconds = time.expected_seconds
        takes_seconds = expected_seconds + risk.expected_delay(host, expected_seconds, resumable=request.resumable)
        preference = risk.preference(host, expected_seconds, resumable=request.resumable)
        yield Match(kind, request.pool(kind), need, length, latest_start, takes_seconds, preference)


def suitable_gpus(request: Request, host: Host) -> dict[str, list[Gpu]]:
    """Return the host's GPUs that suit the task, by kind.

    A task's GPUs are all of one kind, because a mixed set would run at the pace of the slowest.
    """
    if request.paused_on:
        return {gpu.kind: [gpu] for gpu in host.gpus if gpu.uuid == request.paused_on}
    if not (request.gpu_model or request.min_gpu_memory_mib or request.share_mib):
        return host.kinds
    gpus_by_kind: dict[str, list[Gpu]] = {}
    for gpu in host.gpus:
        is_large_enough = has_memory(gpu.memory_mib, request.min_gpu_memory_mib)
        holds_share = (request.share_mib or 0) <= gpu.whole_mib
        if is_large_enough and holds_share and is_model(gpu.kind, request.gpu_model):
            gpus_by_kind.setdefault(gpu.kind, []).append(gpu)
    return gpus_by_kind
