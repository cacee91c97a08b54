"""The five heuristics of Perotin et al. for machines that are switched off without notice.

They are credited in docs/operators/simulator.md. Machines are numbered from the safest, and every task's length is
known. A task's slowdown, which the paper calls its stretch, is its time from submission to finish over its run time.
"""

import math
import random
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from gputide.core.units import DAY
from gputide.simulation.policy import Policy
from gputide.simulation.site import Site
from gputide.simulation.tasks import Task
from scheduler import NO_GPU, Booking, Host
from scheduler.calendar import Need

_LOW_LOAD = 0.8
_HIGH_LOAD = 0.95
_MAX_DISTANCE_FROM_TARGET = 11
_MACHINES_PER_PACK = 5
_LONGEST_COUNTED_SECONDS = 7 * DAY


@dataclass(frozen=True)
class Machines:
    """What the heuristics are told in advance."""

    ids: list[str]
    always_alive: int
    seed: int


class FirstFitAware(Policy):
    """Starts each task on the safest machine that has room now."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site)
        self._host_order = machines.ids

    def plan(self, *, freed: bool) -> None:
        site = self.site
        alive = [host_id for host_id in self._host_order if site.fleet[host_id].host.online]
        free_cpus = {host_id: site.fleet[host_id].room(site.now).cpus for host_id in alive}
        most_free_cpus = max(free_cpus.values(), default=0)
        if not most_free_cpus:
            return
        for task in _pending_oldest_first(site):
            if task.cpus > most_free_cpus:
                continue
            for host_id in alive:
                if free_cpus[host_id] >= task.cpus:
                    site.book(_make_booking(task, host_id, site.now))
                    free_cpus[host_id] -= task.cpus
                    break
            most_free_cpus = max(free_cpus.values())


class FirstFitUnaware(FirstFitAware):
    """Starts each task on the first machine that has room now, in an order that has nothing to do with risk."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site, machines)
        self._host_order = random.Random(machines.seed).sample(machines.ids, len(machines.ids))


class TargetStretch(Policy):
    """Aims longer tasks at safer machines. A task goes to a neighbour if its slowdown would be the worst so far."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site)
        self._host_ids = machines.ids
        self._always_alive = machines.always_alive
        self._usable_count = (machines.always_alive + self._alive_count()) // 2
        self._worst_slowdown = 1.0
        sizes = sorted((min(task.needs_seconds, _LONGEST_COUNTED_SECONDS), task.cpus) for task in site.tasks.values())
        self._sorted_lengths = [seconds for seconds, _ in sizes]
        self._cumulative_work = [0, *accumulate(seconds * cpus for seconds, cpus in sizes)]

    def plan(self, *, freed: bool) -> None:
        self._adapt_usable_count()
        if not self._usable_count:
            return
        for task in _pending_oldest_first(self.site):
            start, host_id = self._choose_place(task)
            self._worst_slowdown = max(self._worst_slowdown, _slowdown(task, start))
            self.site.book(_make_booking(task, host_id, start))

    def host_changed(self, host: Host) -> None:
        for task_id in list(self.site.planned):
            self.site.unbook(task_id)

    def acceptable_slowdown(self) -> float:
        return self._worst_slowdown

    def target(self, task: Task) -> int:
        """Return the number of the machine that the task aims at."""
        return self._slot_by_length(task, self._usable_count)

    def _choose_place(self, task: Task) -> tuple[float, str]:
        """Return a start on the first machine near the target that will do, or else the best start among them."""
        now = self.site.now
        fleet = self.site.fleet
        need = Need(gpus=0, share_mib=None, cpus=task.cpus, memory_mib=0)
        run_seconds = task.limit_seconds
        acceptable_slowdown = self.acceptable_slowdown()
        target = self.target(task)
        best_start = math.inf
        best_machine = target
        for machine in _machines_around(target, self._usable_count):
            host_id = self._host_ids[machine]
            calendar = fleet[host_id]
            # The task needs no memory, so this bound is its earliest start.
            start = calendar.cpus_and_memory(need, run_seconds, now, best_start)
            if start > best_start:
                continue
            is_empty = not calendar.bookings
            if is_empty or _slowdown(task, start) <= acceptable_slowdown:
                return start, host_id
            # A tie goes to the target, which is tried first, and then to the safer machine.
            if start < best_start or (best_machine != target and machine < best_machine):
                best_start = start
                best_machine = machine
        return best_start, self._host_ids[best_machine]

    def _slot_by_length(self, task: Task, slot_count: int) -> int:
        """Return one of `slot_count` slots, in proportion to the share of all work that is in longer tasks."""
        shorter_count = bisect_right(self._sorted_lengths, task.needs_seconds)
        share_in_longer_tasks = 1 - self._cumulative_work[shorter_count] / self._cumulative_work[-1]
        return min(math.floor(share_in_longer_tasks * slot_count), slot_count - 1)

    def _alive_count(self) -> int:
        return sum(calendar.host.online for calendar in self.site.fleet)

    def _adapt_usable_count(self) -> None:
        """Use fewer machines while they are lightly loaded, and more while they are full."""
        alive_count = self._alive_count()
        loads = self._loads(self._host_ids[:alive_count])
        count = min(self._usable_count, alive_count)
        while count > self._always_alive and sum(loads[:count]) < _LOW_LOAD * count:
            count -= 1
        while count < alive_count and sum(loads[:count]) >= _HIGH_LOAD * count:
            count += 1
        self._usable_count = count

    def _loads(self, host_ids: list[str]) -> list[float]:
        """Return the share of each machine's cores that is in use. A machine with waiting tasks counts as full."""
        site = self.site
        hosts_with_queue = {booking.host for booking in site.planned.values() if booking.start > site.now}
        loads: list[float] = []
        for host_id in host_ids:
            calendar = site.fleet[host_id]
            if host_id in hosts_with_queue:
                loads.append(1)
            else:
                loads.append(1 - calendar.room(site.now).cpus / calendar.host.cpus)
        return loads


class TargetAsap(TargetStretch):
    """Sends a task to a neighbour unless it can start at once on its target."""

    def acceptable_slowdown(self) -> float:
        return 1


class PackedTargetAsap(TargetAsap):
    """Aims only at every fifth machine, which leaves whole machines free for wide tasks."""

    def target(self, task: Task) -> int:
        pack_count = max(1, self._usable_count // _MACHINES_PER_PACK)
        return _MACHINES_PER_PACK * self._slot_by_length(task, pack_count)


def _pending_oldest_first(site: Site) -> list[Task]:
    return sorted(site.pending.values(), key=lambda task: task.submitted_at)


def _slowdown(task: Task, start: float) -> float:
    return (start + task.needs_seconds - task.submitted_at) / task.needs_seconds


@cache
def _machines_around(target: int, usable_count: int) -> tuple[int, ...]:
    """Return the target and its usable neighbours, the nearest first."""
    machines = [target]
    for distance in range(1, _MAX_DISTANCE_FROM_TARGET + 1):
        machines += [target + distance, target - distance]
    return tuple(machine for machine in machines if 0 <= machine < usable_count)


def _make_booking(task: Task, host_id: str, start: float) -> Booking:
    return Booking(
        task=task.id,
        host=host_id,
        gpus=(),
        kind=NO_GPU,
        cpus=task.cpus,
        memory_mib=0,
        start=start,
        end=start + task.limit_seconds,
        run_seconds=task.limit_seconds,
    )
