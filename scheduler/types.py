"""What the scheduler is told. Instants are Unix seconds; durations are whole seconds, so sums are exact."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from gputide.core.spans import Span

NO_GPU = "no GPU"
"""The kind of a booking that has only CPUs and memory. It needs no lent time."""

Pool = tuple[str, int, int | None]
"""A kind of GPU, how many of it, and the MiB of each or None for whole cards. With no GPUs, a number of CPUs."""


@dataclass(frozen=True)
class Gpu:
    """Cards of one `kind` run a task equally fast. A `busy` one is being used by its owner right now."""

    uuid: str
    kind: str
    memory_mib: int | None
    lent: tuple[Span, ...]
    busy: bool = False

    @cached_property
    def whole_mib(self) -> int:
        """What a task that takes the whole card is counted as. One of unknown size has no shares to give."""
        return self.memory_mib or 1


@dataclass(frozen=True)
class Host:
    id: str
    cpus: int
    memory_mib: int
    gpus: tuple[Gpu, ...]
    turnover_seconds: int = 0
    features: frozenset[str] = frozenset()
    online: bool = True
    losses_per_day: float = 0
    """How often it is reclaimed or goes down in lent time."""
    users: frozenset[tuple[str, str]] | None = None
    """Who may book it, each for which team. No team is any, and None is everyone."""
    datasets: frozenset[str] = frozenset()
    standby: tuple["Booking", ...] = ()
    """What runs there with no claim, oldest first. Its calendar counts none of it."""

    def allows(self, request: "Request") -> bool:
        return request.features <= self.features and self.serves(request.user, request.team)

    def serves(self, user: str, team: str) -> bool:
        return self.users is None or (user, team) in self.users or (user, "") in self.users

    @cached_property
    def kinds(self) -> dict[str, list[Gpu]]:
        kinds: dict[str, list[Gpu]] = {}
        for gpu in self.gpus:
            kinds.setdefault(gpu.kind, []).append(gpu)
        return kinds

    @cached_property
    def likeness(self) -> str:
        """The same for hosts that differ only in their calendars. Text, because Python remembers its hash."""
        cards = [(gpu.kind, gpu.memory_mib) for gpu in self.gpus]
        rules = self.turnover_seconds, sorted(self.features), self.online, self.losses_per_day
        return repr((self.cpus, self.memory_mib, cards, rules, self.users and sorted(self.users)))


@dataclass(frozen=True, slots=True)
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
    share_mib: int | None = None
    user: str = ""

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    def overlaps(self, other: "Booking") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class RunTime:
    expected_seconds: float
    reserved_seconds: int
    floors: tuple[int, ...] = ()
    """Ever shorter times to settle for, where the full one would mean waiting much longer."""
    least_seconds: int | None = None
    """What to settle for where no lent stretch holds even the last floor."""
    gambles: bool = False
    """It also takes that least time on GPUs that would stand idle, rather than wait for days."""

    @cached_property
    def shortest_seconds(self) -> int:
        return self.least_seconds or min((self.reserved_seconds, *self.floors))

    def at_most(self, seconds: int) -> "RunTime":
        """Unchanged if that is less than the task would settle for."""
        if not min((self.reserved_seconds, *self.floors)) <= seconds < self.reserved_seconds:
            return self
        floors = tuple(min(floor, seconds) for floor in self.floors)
        return replace(self, reserved_seconds=seconds, floors=floors)


@dataclass(frozen=True)
class Request:
    task: str
    run_times: Mapping[str, RunTime]
    """By kind of GPU. A kind that is missing is not used."""
    gpus: int = 1
    gpu_model: str = ""
    min_gpu_memory_mib: int | None = None
    share_mib: int | None = None
    """It takes only this much of one card's memory, and others may have the rest."""
    cpus: int = 1
    memory_mib: int | None = None
    all_memory: bool = False
    features: frozenset[str] = frozenset()
    """What its host must allow, such as `network`."""
    host: str | None = None
    launch_seconds: int = 0
    grace_seconds: int = 0
    needs_turnover: bool = True
    needs_idle: bool = True
    """Without it, a card that someone is using now will do, where its host has no other."""
    dataset_seconds: Mapping[str, int] = field(default_factory=dict)
    """How long each of its data sets takes to reach a host that lacks it."""
    resumable: bool = False
    not_before: float = -inf
    start_by: float = inf
    """The latest start of the booking. Equal to `not_before` for an exact time."""
    stop_by: float = inf
    """The latest end of its reserved run time."""
    prefer_start_by: float = inf
    """Where an earlier promise can be kept, that comes before finishing first."""
    avoid: frozenset[str] = frozenset()
    """Hosts that have failed to start it. They are its last resort."""
    user: str = ""
    team: str = ""
    submitted_at: float = 0
    displaced: bool = False
    """It lost its place through no fault of its own, so it chooses before others."""
    is_moving_up: bool = False
    """It has a place, and looks for an earlier one."""

    @cached_property
    def expected_gpu_seconds(self) -> float:
        return min((time.expected_seconds for time in self.run_times.values()), default=0) * max(self.gpus, 1)

    @cached_property
    def gambles(self) -> bool:
        return any(time.gambles for time in self.run_times.values())

    @cached_property
    def least_needs(self) -> list[tuple[Pool, int]]:
        """For each kind of GPU, a pool and a length that are no more than it needs."""
        overhead = self.launch_seconds + self.grace_seconds
        return [(self.pool(kind), _round_down(t.shortest_seconds + overhead)) for kind, t in self.run_times.items()]

    def pool(self, kind: str) -> Pool:
        amount = self.share_mib if self.gpus else self.cpus
        return kind, self.gpus, amount and _round_down(amount)

    def memory_on(self, host: Host) -> int:
        """A task that names no memory gets its GPUs' share of the host's."""
        if self.all_memory:
            return host.memory_mib
        if self.memory_mib is not None:
            return self.memory_mib
        if self.share_mib:
            return host.memory_mib * self.share_mib // max(sum(gpu.whole_mib for gpu in host.gpus), 1)
        return host.memory_mib * self.gpus // max(len(host.gpus), 1)

    def overhead_on(self, host: Host) -> int:
        return self.launch_seconds + self.grace_seconds + host.turnover_seconds * self.needs_turnover

    def fetch_seconds(self, host: Host) -> int | None:
        """None if the host has all of its data sets."""
        lacking = [seconds for name, seconds in self.dataset_seconds.items() if name not in host.datasets]
        return sum(lacking) if lacking else None

    def expected_end(self, booking: Booking) -> float:
        return booking.start + self.run_times[booking.kind].expected_seconds


@dataclass(frozen=True)
class Waiting:
    """A booking that has not started. Its request is bounded by its promise, so any place found for it keeps that."""

    request: Request
    booking: Booking


def _round_down(amount: int) -> int:
    """To four leading bits, so that nearly equal questions share an answer."""
    spare_bits = max(0, amount.bit_length() - 4)
    return amount >> spare_bits << spare_bits
