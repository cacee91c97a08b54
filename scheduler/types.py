"""The scheduler's inputs: hosts, bookings and requests.

Instants are Unix seconds. Durations are whole seconds, so that their sums are exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from gputide.core.projects.needs import ProjectNeeds, ProjectOffer
from gputide.core.spans import Span, merge
from scheduler import project_matching

if TYPE_CHECKING:
    from scheduler.bounds import Length

NO_GPU = "no GPU"
"""The kind of a booking that has only CPUs and memory. Such a booking needs no lent time."""
CPUS_ONLY = "CPUs only"
"""The kind of a booking that has no GPU either, but lies in time in which its host lends at least one."""

Pool = tuple[str, int, int | None]
"""The resources that a free-time index is built for: a kind of GPU, a number of GPUs, and an amount.

The amount is the MiB needed on each card, or None for whole cards. With no GPUs, it is a number of CPUs.
"""

_SIGNIFICANT_BITS = 4


@dataclass(frozen=True)
class Gpu:
    """A card. Cards of one `kind` run a task equally fast. A `busy` card is being used by its owner right now."""

    uuid: str
    kind: str
    memory_mib: int | None
    lent: tuple[Span, ...]
    busy: bool = False

    @cached_property
    def whole_mib(self) -> int:
        """The memory that a booking of the whole card takes. A card of unknown size has 1, so it cannot be shared."""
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
    """How often the host is reclaimed or goes down in lent time."""
    users: frozenset[tuple[str, str]] | None = None
    """The pairs of user and team that may book the host. An empty team means any team, and None means everyone."""
    datasets: frozenset[str] = frozenset()
    standby: tuple["Booking", ...] = ()
    """The standby tasks that run here, oldest first. They have no claim, so the host's calendar does not count them."""
    name: str = ""
    """What refusals call it."""
    projects: ProjectOffer = field(default_factory=ProjectOffer)
    pause_room_mib: int = 0
    """The memory that its owner has set aside for paused tasks. It is no part of `memory_mib`."""
    pause_seconds: int = 0
    """How long pausing a task may take here."""

    def allows(self, request: "Request") -> bool:
        if request.project and not project_matching.is_met(request.project, self.projects):
            return False
        return request.features <= self.features and self.serves(request.user, request.team)

    def serves(self, user: str, team: str) -> bool:
        return self.users is None or (user, team) in self.users or (user, "") in self.users

    def most_pause_mib(self, kind: str, memory_mib: int) -> int:
        """Return the room to keep for a task that has this much memory, and has not been paused yet.

        It may need all of its card's memory and all of its own. Few tasks do, so one is tried even on a host whose
        whole room is less than that.
        """
        card_mib = max((gpu.whole_mib for gpu in self.kinds.get(kind, ())), default=0)
        return min(card_mib + memory_mib, self.pause_room_mib)

    @cached_property
    def lent(self) -> list[Span]:
        """The time in which any of the host's GPUs is lent."""
        return merge(span for gpu in self.gpus for span in gpu.lent)

    @cached_property
    def kinds(self) -> dict[str, list[Gpu]]:
        """The host's GPUs, by kind."""
        kinds: dict[str, list[Gpu]] = {}
        for gpu in self.gpus:
            kinds.setdefault(gpu.kind, []).append(gpu)
        return kinds

    @cached_property
    def likeness(self) -> str:
        """A key that is equal for hosts that differ only in their calendars. It is text, whose hash Python caches."""
        cards = [(gpu.kind, gpu.memory_mib) for gpu in self.gpus]
        rules = (self.turnover_seconds, sorted(self.features), self.online, self.losses_per_day, self.projects)
        users = sorted(self.users) if self.users else self.users
        pausing = (self.pause_room_mib, self.pause_seconds)
        return repr((self.cpus, self.memory_mib, cards, rules, users, pausing))


@dataclass(frozen=True, slots=True)
class Booking:
    """A task's place on one host. The time from `start` to `end` is launch + run time + pause + grace + turnover."""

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
    pause_seconds: int = 0
    """If there are any, the task is paused at its stop, provided that the host has room for it then."""
    pause_mib: int = 0
    """The room that is kept for that from now on, because the task is not expected to finish in this booking."""

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    def overlaps(self, other: "Booking") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class RunTime:
    """The run time that a task asks for on one kind of GPU, and the shorter times that it would accept."""

    expected_seconds: float
    reserved_seconds: int
    floors: tuple[int, ...] = ()
    """Ever shorter times that the task accepts where the full time would mean waiting much longer."""
    least_seconds: int | None = None
    """The time that the task accepts where no lent stretch holds even the last floor."""
    gambles: bool = False
    """Whether the task also takes `least_seconds` on GPUs that would stand idle, rather than wait for days."""
    predicted: "Length | None" = field(default=None, compare=False, repr=False)
    """What these times were derived from, if they rest on a prediction and the borrower has left them to the site."""

    @cached_property
    def shortest_seconds(self) -> int:
        return self.least_seconds or min((self.reserved_seconds, *self.floors))

    def at_most(self, seconds: int) -> "RunTime":
        """Cap the reserved time at `seconds`, unless that is below the lowest floor."""
        lowest_floor = min((self.reserved_seconds, *self.floors))
        if not lowest_floor <= seconds < self.reserved_seconds:
            return self
        floors = tuple(min(floor, seconds) for floor in self.floors)
        return replace(self, reserved_seconds=seconds, floors=floors)


@dataclass(frozen=True)
class Request:
    """What a task needs, and when and where it may run."""

    task: str
    run_times: Mapping[str, RunTime]
    """The run time on each kind of GPU. A kind that is missing is not used."""
    gpus: int = 1
    gpu_model: str = ""
    min_gpu_memory_mib: int | None = None
    share_mib: int | None = None
    """If set, the task takes only this much of one card's memory, and others may have the rest."""
    cpus: int = 1
    memory_mib: int | None = None
    all_memory: bool = False
    features: frozenset[str] = frozenset()
    """What the task's host must allow, such as `network`."""
    host: str | None = None
    launch_seconds: int = 0
    grace_seconds: int = 0
    needs_turnover: bool = True
    needs_idle: bool = True
    """If false, a card that someone is using now will do, where its host has no other."""
    dataset_seconds: Mapping[str, int] = field(default_factory=dict)
    """How long each of the task's data sets takes to reach a host that lacks it."""
    resumable: bool = False
    not_before: float = -inf
    start_by: float = inf
    """The latest start of the booking. It equals `not_before` for a task that wants an exact time."""
    stop_by: float = inf
    """The latest end of the reserved run time."""
    prefer_start_by: float = inf
    """The start that was promised earlier. A place that keeps that promise beats one that would finish sooner."""
    avoid: frozenset[str] = frozenset()
    """Hosts that have failed to start the task. They are its last resort."""
    user: str = ""
    team: str = ""
    submitted_at: float = 0
    displaced: bool = False
    """Whether the task lost its place through no fault of its own. If so, it chooses before others."""
    is_moving_up: bool = False
    """Whether the task already has a place, and is looking for an earlier one."""
    project: ProjectNeeds | None = None
    pausable: bool = False
    piece_times: Mapping[str, RunTime] = field(default_factory=dict)
    """For a pausable task that has not begun: the times to ask for if it is to run in pieces."""
    needs_pause_room: bool = False
    """Whether `run_times` are those of a piece, after which the task is paused."""
    paused_on: str | None = None
    """The card of `host` on which the task stands paused. It can go on nowhere else."""

    @cached_property
    def in_pieces(self) -> "Request":
        return replace(self, run_times=self.piece_times, piece_times={}, needs_pause_room=True)

    @property
    def runs_in_pieces(self) -> bool:
        return self.resumable or self.needs_pause_room

    @cached_property
    def expected_gpu_seconds(self) -> float:
        fastest_seconds = min((time.expected_seconds for time in self.run_times.values()), default=0)
        return fastest_seconds * max(self.gpus, 1)

    @cached_property
    def gambles(self) -> bool:
        return any(time.gambles for time in self.run_times.values())

    @cached_property
    def least_needs(self) -> list[tuple[Pool, int]]:
        """For each kind of GPU, a pool and a length in seconds that are no more than the task needs."""
        overhead = self.launch_seconds + self.grace_seconds
        return [
            (self.pool(kind), _round_down(time.shortest_seconds + overhead)) for kind, time in self.run_times.items()
        ]

    def pool(self, kind: str) -> Pool:
        amount = self.share_mib if self.gpus else self.cpus
        if amount:
            amount = _round_down(amount)
        return kind, self.gpus, amount

    def memory_on(self, host: Host) -> int:
        """Return the MiB that the task takes of a host. By default that is its GPUs' share, or else its CPUs'."""
        if self.all_memory:
            return host.memory_mib
        if self.memory_mib is not None:
            return self.memory_mib
        if CPUS_ONLY in self.run_times:
            return host.memory_mib * self.cpus // max(host.cpus, 1)
        if self.share_mib:
            all_cards_mib = sum(gpu.whole_mib for gpu in host.gpus)
            return host.memory_mib * self.share_mib // max(all_cards_mib, 1)
        return host.memory_mib * self.gpus // max(len(host.gpus), 1)

    def overhead_on(self, host: Host) -> int:
        """Return the seconds that a booking on this host needs besides its run time."""
        turnover_seconds = host.turnover_seconds if self.needs_turnover else 0
        return self.launch_seconds + self.pause_seconds_on(host) + self.grace_seconds + turnover_seconds

    def pause_seconds_on(self, host: Host) -> int:
        return host.pause_seconds if self.pausable else 0

    def fetch_seconds(self, host: Host) -> int | None:
        """Return how long the host would take to fetch the task's data sets, or None if it has them all."""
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
    """Keep only an amount's leading bits, so that nearly equal requests can share a cached answer."""
    spare_bits = max(0, amount.bit_length() - _SIGNIFICANT_BITS)
    return amount >> spare_bits << spare_bits
