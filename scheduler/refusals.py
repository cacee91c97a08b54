"""Explaining why a task does not fit."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from gputide.core.gpus import has_memory, is_model
from gputide.core.projects import pythons
from gputide.core.projects.needs import ProjectNeeds
from gputide.core.reason_codes import Reason
from gputide.core.units import DAY, HOUR, counted, describe_duration, describe_mib
from scheduler import project_matching
from scheduler.calendar import Calendar
from scheduler.fairness import OVERDUE_SECONDS, FairShares
from scheduler.fleet import Fleet
from scheduler.matching import suitable_gpus
from scheduler.pausing import has_pause_room
from scheduler.pieces import meets_deadline
from scheduler.placement import can_place
from scheduler.rules import Rules
from scheduler.shorter_bookings import settle, shortest_times
from scheduler.types import Host, Request, RunTime

# Each completes the sentence "No suitable host ...".
_FEATURE_PHRASES = {
    "network": "allows tasks to use a network {}",
    "install": "installs dependencies, so it can run only without that step",
    "data_path": "can put a data set at a path in the folder. Its owner has to upgrade the agent for that",
    "check": "allows a check without a GPU",
    "upgrade": "has an agent that is new enough for it. Its owner has to run `gputide agent upgrade`",
    "sessions": "offers a way into its tasks. That needs a sandbox and a current agent",
    "share": "lends shares of a GPU",
    "registry": "runs images from {}",
    "hold": "lets you hold GPUs. Its owner has to turn holds on, and say which account there is yours",
}
_REASONS_THAT_NO_CHOICE_CAUSES = {Reason.NO_HOSTS, Reason.FAIR_SHARE, Reason.PROMISED_LATE, Reason.BEYOND_HORIZON}


@dataclass(frozen=True)
class Refusal:
    """Why a task has no place.

    A `permanent` refusal is about hardware or an owner's rules, so neither waiting nor more lent time would help.
    """

    reason: Reason
    message: str
    permanent: bool = False


def never_fits(request: Request, fleet: Fleet) -> Refusal | None:
    """Return a permanent refusal if no host could ever run the task."""
    if request.host is None:
        # One host of each group answers for all of them.
        calendars = [next(iter(group.values())) for group in fleet.groups.values()]
    elif request.host in fleet:
        calendars = [fleet[request.host]]
    else:
        calendars = []
    result = _capable_hosts(request, calendars)
    return _naming_choices(result, request, fleet) if isinstance(result, Refusal) else None


def longest_turnover_seconds(request: Request, fleet: Fleet) -> int:
    """Return the most turnover that the task would need on any host that could run it."""
    hosts = _capable_hosts(request, fleet)
    if isinstance(hosts, Refusal) or not request.needs_turnover:
        return 0
    return max(host.turnover_seconds for host in hosts)


def _naming_choices(refusal: Refusal, request: Request, fleet: Fleet) -> Refusal:
    """Say that a refusal is about the chosen host or model alone, since others may well be free."""
    choices = []
    if request.host is not None and request.host in fleet:
        choices.append(f"the host {fleet[request.host].host.name}")
    if request.gpu_model and refusal.reason != Reason.GPU_MODEL:
        choices.append(f"the model {request.gpu_model}")
    if not choices or refusal.reason in _REASONS_THAT_NO_CHOICE_CAUSES:
        return refusal
    chosen = " and ".join(choices)
    if refusal.reason == Reason.NO_LENT_TIME:
        message = f"You chose {chosen}, which has no lent time ahead. It can run there once an owner lends some."
    else:
        message = f"You chose {chosen}, so no other counts. {refusal.message}"
    return replace(refusal, message=message)


class Obstacles:
    """Finds what stands in the way of requests that a plan left out, by taking obstacles away one at a time."""

    def __init__(
        self,
        fleet: Fleet,
        rules: Rules,
        now: float,
        past_fair_share: Container[str] = (),
        promised_late: Container[str] = (),
    ) -> None:
        self._fleet = fleet
        self._rules = rules
        self._now = now
        self._past_fair_share = past_fair_share
        self._promised_late = promised_late

    def explain(self, request: Request) -> Refusal:
        refusal = self._find_obstacle(request)
        seconds_to_deadline = request.stop_by - max(self._now, request.not_before)
        if refusal.reason == Reason.DEADLINE and seconds_to_deadline < min(shortest_times(request).values(), default=0):
            time_left = describe_duration(max(0, seconds_to_deadline))
            return replace(refusal, message=f"Its deadline leaves {time_left}, which is less than its run time.")
        return _naming_choices(refusal, request, self._fleet)

    def _find_obstacle(self, request: Request) -> Refusal:
        hosts = _capable_hosts(request, self._fleet)
        if isinstance(hosts, Refusal):
            return hosts
        online_hosts = [host for host in hosts if host.online]
        if not online_hosts:
            return Refusal(Reason.HOST_OFFLINE, "Every host that could run it is offline.")
        horizon = self._now + self._rules.horizon_seconds
        within_horizon = replace(request, start_by=min(request.start_by, horizon))
        if not self._fits_with_nothing_booked(within_horizon):
            return self._explain_lent_time(request, online_hosts)
        if request.task in self._past_fair_share:
            return self._explain_fair_share()
        if request.task in self._promised_late:
            return self._explain_late_promise()

        first_piece = settle(within_horizon, self._fleet, self._now)
        idle_fleet = self._fleet_if_owners_were_idle
        if first_piece is None and idle_fleet and settle(within_horizon, idle_fleet, self._now):
            return Refusal(Reason.GPU_BUSY, "The GPUs that could run it are lent, but their owners are using them.")
        if first_piece and not meets_deadline(within_horizon, first_piece, self._fleet, self._now):
            return Refusal(Reason.DEADLINE, "The free time before the deadline is not enough for all of its pieces.")
        if request.start_by == request.not_before:
            return Refusal(Reason.SLOT_TAKEN, "The GPUs, CPUs or memory are booked at that time.")
        return Refusal(
            Reason.FULLY_BOOKED, "The GPUs, CPUs or memory are booked for all the lent time in which it could run."
        )

    def beyond_horizon(self) -> Refusal:
        days = counted(self._rules.horizon_seconds // DAY, "day")
        return Refusal(
            Reason.BEYOND_HORIZON, f"Starts are promised at most {days} ahead. It is booked once its time is that near."
        )

    def _explain_fair_share(self) -> Refusal:
        allowance_hours = FairShares(self._fleet, self._rules, self._now).allowance_seconds / HOUR
        return Refusal(
            Reason.FAIR_SHARE,
            f"You hold your fair share of promises, {allowance_hours:,.0f} GPU-hours. It gets one as your other "
            "tasks end, and starts sooner if GPUs stand idle.",
        )

    def _explain_late_promise(self) -> Refusal:
        days = counted(OVERDUE_SECONDS // DAY, "day")
        return Refusal(
            Reason.PROMISED_LATE,
            f"This site chooses tasks as GPUs come free, and promises a start only after a wait of {days}. "
            "A task with a deadline, a latest start or a stated time is not held back in this way.",
        )

    def _explain_lack_of_pieces(self, request: Request) -> str:
        """Say why a task that could be paused between lent stretches is not booked in pieces."""
        if not self._fits_with_nothing_booked(request.in_pieces):
            return "Nor is any long enough to be worth starting it and pausing it, with its grace period."
        if not has_pause_room(self._fleet):
            return "It could be paused between stretches, but other tasks have all the room for that until they end."
        if not can_place(request.in_pieces, self._fleet, self._now, shortest_times(request.in_pieces)):
            return "It can be paused between stretches once a host has both the room and the free time for that."
        return "Even with pauses between the stretches, the lent time in sight is not enough to finish it."

    def _explain_lent_time(self, request: Request, hosts: Sequence[Host]) -> Refusal:
        """Explain a request that would not fit within the horizon even with nothing booked."""
        if self._fits_with_nothing_booked(request):
            return self.beyond_horizon()
        needed = _describe_time_needed(request, hosts)
        if request.start_by == request.not_before:
            return Refusal(Reason.NOT_LENT, f"No suitable GPU is lent from that time for {needed}.")
        if request.not_before > self._now + self._rules.horizon_seconds:
            return self.beyond_horizon()

        without_deadline = replace(request, stop_by=inf)
        if self._fits_with_nothing_booked(without_deadline):
            return Refusal(Reason.DEADLINE, f"No lent time before the deadline is long enough for {needed}.")

        at_any_time = replace(without_deadline, start_by=inf)
        if self._fits_with_nothing_booked(at_any_time):
            return Refusal(Reason.STARTS_TOO_LATE, "No lent stretch that is long enough starts early enough.")

        one_second = {kind: RunTime(1, 1) for kind in request.run_times}
        for_a_moment = replace(at_any_time, run_times=one_second, launch_seconds=0, grace_seconds=0)
        if self._fits_with_nothing_booked(for_a_moment):
            message = f"No lent stretch is long enough for {needed}."
            if request.gpus == 1:
                longest_seconds = _longest_stretch_seconds(request, hosts, self._now)
                message += f" The longest is {describe_duration(longest_seconds)}."
            if request.piece_times and any(host.pause_room_mib for host in hosts):
                message += f" {self._explain_lack_of_pieces(request)}"
            elif not request.resumable:
                message += " A task that saves its work can be booked as resumable, and then spans several."
            return Refusal(Reason.TOO_LONG, message)

        on_one_gpu = replace(for_a_moment, gpus=1, memory_mib=1)
        if request.gpus > 1 and self._fits_with_nothing_booked(on_one_gpu):
            return Refusal(Reason.TOO_FEW_LENT, f"No host lends {request.gpus} suitable GPUs at the same time.")
        return Refusal(Reason.NO_LENT_TIME, "No suitable GPU has lent time ahead. It can run once an owner lends some.")

    def _fits_with_nothing_booked(self, request: Request) -> bool:
        return can_place(request, self._empty_fleet, self._now, shortest_times(request))

    @cached_property
    def _fleet_if_owners_were_idle(self) -> Fleet | None:
        """The fleet as it would be if no owner were using a lent card, or None if no owner is."""
        busy_calendars = [calendar for calendar in self._fleet if any(gpu.busy for gpu in calendar.host.gpus)]
        if not busy_calendars:
            return None
        fleet = self._fleet.copy()
        for calendar in busy_calendars:
            idle_gpus = tuple(replace(gpu, busy=False) for gpu in calendar.host.gpus)
            idle_host = replace(calendar.host, gpus=idle_gpus)
            fleet.put(Calendar.of(idle_host, calendar.bookings.values(), calendar.paused_mib))
        return fleet

    @cached_property
    def _empty_fleet(self) -> Fleet:
        fleet = self._fleet_if_owners_were_idle or self._fleet
        return fleet.emptied()


def _longest_stretch_seconds(request: Request, hosts: Sequence[Host], now: float) -> float:
    since = max(now, request.not_before)
    lengths = []
    for host in hosts:
        for gpus in suitable_gpus(request, host).values():
            for gpu in gpus:
                lengths += [span.end - max(span.start, since) for span in gpu.lent]
    return max(lengths)


def _describe_time_needed(request: Request, hosts: Sequence[Host]) -> str:
    seconds_by_kind = shortest_times(request)
    lengths = []
    for host in hosts:
        for kind in suitable_gpus(request, host) if request.gpus else request.run_times:
            if kind in seconds_by_kind:
                lengths.append(seconds_by_kind[kind] + request.overhead_on(host))
    shortest = min(lengths, default=0)
    return f"{describe_duration(shortest)}, counting launch, grace and turnover"


class _Requirement(NamedTuple):
    """One thing that a task requires of a host."""

    reason: Reason
    is_met_by: Callable[[Host], bool]
    describe_failure: Callable[[list[Host]], str]
    """Makes the message from the hosts that met every earlier requirement, and all failed this one."""


def _capable_hosts(request: Request, calendars: Iterable[Calendar]) -> list[Host] | Refusal:
    """Narrow the hosts down, one requirement at a time. The requirement that leaves no host is the reason to refuse."""
    hosts = [calendar.host for calendar in calendars]
    hosts = [host for host in hosts if host.gpus and request.host in (None, host.id)]
    if not hosts:
        subject = "That host has not" if request.host else "No host has"
        return Refusal(Reason.NO_HOSTS, f"{subject} reported a GPU yet.", permanent=True)
    for requirement in _requirements(request):
        remaining = [host for host in hosts if requirement.is_met_by(host)]
        if not remaining:
            return Refusal(requirement.reason, requirement.describe_failure(hosts), permanent=True)
        hosts = remaining
    return hosts


def _requirements(request: Request) -> Iterator[_Requirement]:
    def largest_card_mib(host: Host) -> int:
        return max((gpu.memory_mib or 0 for gpu in host.gpus if is_model(gpu.kind, request.gpu_model)), default=0)

    def suitable_gpu_count(host: Host) -> int:
        return max(map(len, suitable_gpus(request, host).values()), default=0)

    subject = "That host is not" if request.host else "No host is"
    yield _Requirement(
        Reason.NOT_ALLOWED,
        lambda host: host.serves(request.user, request.team),
        lambda hosts: f"{subject} lent to you, or to this task's team.",
    )
    yield _Requirement(
        Reason.GPU_MODEL,
        lambda host: any(is_model(gpu.kind, request.gpu_model) for gpu in host.gpus),
        lambda hosts: f"No host has a GPU of the model {request.gpu_model!r}. There are: {_list_kinds(hosts)}.",
    )
    yield _Requirement(
        Reason.GPU_MEMORY,
        lambda host: has_memory(largest_card_mib(host), request.min_gpu_memory_mib),
        lambda hosts: (
            f"No suitable GPU has {describe_mib(request.min_gpu_memory_mib or 0)} of memory. "
            f"The largest has {describe_mib(max(map(largest_card_mib, hosts)))}."
        ),
    )
    yield _Requirement(
        Reason.GPU_MEMORY,
        lambda host: largest_card_mib(host) >= (request.share_mib or 0),
        lambda hosts: (
            f"No suitable GPU has {request.share_mib:,} MiB to share out. "
            f"The largest has {max(map(largest_card_mib, hosts)):,} MiB."
        ),
    )
    yield _Requirement(
        Reason.GPU_COUNT,
        lambda host: suitable_gpu_count(host) >= request.gpus,
        lambda hosts: f"No host has {request.gpus} suitable GPUs. The most is {max(map(suitable_gpu_count, hosts))}.",
    )
    yield _Requirement(
        Reason.CPUS,
        lambda host: host.cpus >= request.cpus,
        lambda hosts: f"No suitable host offers {request.cpus} CPUs. The most is {max(host.cpus for host in hosts)}.",
    )
    yield _Requirement(
        Reason.MEMORY,
        lambda host: host.memory_mib >= request.memory_on(host),
        lambda hosts: (
            f"No suitable host offers {describe_mib(request.memory_mib or 0)} of memory. "
            f"The most is {describe_mib(max(host.memory_mib for host in hosts))}."
        ),
    )
    for feature in sorted(request.features):
        yield _feature_requirement(feature)
    if request.project:
        yield from _project_requirements(request.project)


def _project_requirements(needs: ProjectNeeds) -> Iterator[_Requirement]:
    yield _Requirement(
        Reason.PYTHON,
        lambda host: project_matching.has_python(host.projects, needs.python),
        lambda hosts: (
            f"No suitable host has {pythons.describe(needs.python)} or can fetch it. They offer: "
            f"{project_matching.list_pythons(host.projects for host in hosts)}."
        ),
    )
    yield from map(_source_requirement, needs.hosts)
    yield from map(_channel_requirement, needs.conda_channels)


def _source_requirement(source: str) -> _Requirement:
    return _Requirement(
        Reason.PACKAGE_SOURCE,
        lambda host: project_matching.reaches(host.projects, source),
        lambda hosts: (
            f"The project takes packages from {source}, which no suitable host may reach. "
            f"An owner allows that with `--allow-hosts {source}`."
        ),
    )


def _channel_requirement(channel: str) -> _Requirement:
    def describe_failure(hosts: list[Host]) -> str:
        if any(host.projects.conda_channels for host in hosts):
            return f"No suitable host allows the conda channel {channel}. An owner adds it to `--conda-channels`."
        return "No suitable host installs conda packages. For that, an owner has to install micromamba."

    return _Requirement(
        Reason.CONDA, lambda host: project_matching.has_channel(host.projects, channel), describe_failure
    )


def _feature_requirement(feature: str) -> _Requirement:
    """A feature's first word is its reason code. Any rest is a detail, such as the name of a registry."""
    reason, _, detail = feature.partition(" ")
    phrase = _FEATURE_PHRASES[reason].format(detail).rstrip()
    return _Requirement(
        Reason(reason), lambda host: feature in host.features, lambda hosts: f"No suitable host {phrase}."
    )


def _list_kinds(hosts: Iterable[Host]) -> str:
    kinds: set[str] = set()
    for host in hosts:
        kinds.update(host.kinds)
    return ", ".join(sorted(kinds))
