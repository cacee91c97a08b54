"""What the scheduler is told. Instants are Unix seconds; durations are whole seconds, so sums are exact."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from gputide.core.spans import Span

NO_GPU = "no GPU"
"""The kind of a booking that has only CPUs and memory. It needs no lent time."""


@dataclass(frozen=True)
class Gpu:
    """Cards of one `kind` run a task equally fast. A `busy` one is being used by its owner right now."""

    uuid: str
    kind: str
    memory_mib: int | None
    lent: tuple[Span, ...]
    busy: bool = False


@dataclass(frozen=True)
class Booking:
    """A task's claim on one host. From `start` to `end` is launch + run time + grace + turnover."""

    task: str
    host: str
    gpus: tuple[str, ...]
    kind: str
    cpus: int
    memory_mib: int
    start: float
    end: float
    run_seconds: int = 0

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


@dataclass(frozen=True)
class Host:
    id: str
    cpus: int
    memory_mib: int
    gpus: tuple[Gpu, ...]
    bookings: tuple[Booking, ...] = ()
    turnover_seconds: int = 0
    features: frozenset[str] = frozenset()
    online: bool = True


@dataclass(frozen=True)
class RunTime:
    expected_seconds: float
    reserved_seconds: int


@dataclass(frozen=True)
class Request:
    task: str
    run_times: Mapping[str, RunTime]
    """By kind of GPU. A kind that is missing is not used."""
    gpus: int = 1
    gpu_model: str = ""
    min_gpu_memory_mib: int | None = None
    cpus: int = 1
    memory_mib: int | None = None
    features: frozenset[str] = frozenset()
    """What its host must allow, such as `network`."""
    host: str | None = None
    launch_seconds: int = 0
    grace_seconds: int = 0
    not_before: float = -inf
    start_by: float = inf
    """The latest start of the booking. Equal to `not_before` for an exact time."""
    stop_by: float = inf
    """The latest end of its reserved run time."""
    prefer_start_by: float = inf
    """Where an earlier promise can be kept, that comes before finishing first."""
    avoid: frozenset[str] = frozenset()
    """Hosts that have failed to start it. They are its last resort."""

    def memory_on(self, host: Host) -> int:
        """A task that names no memory gets its GPUs' share of the host's."""
        return self.memory_mib or host.memory_mib * self.gpus // max(len(host.gpus), 1)

    def length_on(self, host: Host, kind: str) -> int:
        run_seconds = self.run_times[kind].reserved_seconds
        return self.launch_seconds + run_seconds + self.grace_seconds + host.turnover_seconds

    def expected_end(self, booking: Booking) -> float:
        return booking.start + self.run_times[booking.kind].expected_seconds
