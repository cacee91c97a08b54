"""The five heuristics of Perotin et al. for machines that are switched off without notice (see docs/operators/simulator.md).

Machines are numbered from the safest, and every task's length is known.
"""

import math
import random
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from gputide.core.units import DAY
from gputide.simulation.site import Policy, Site
from gputide.simulation.tasks import Task
from scheduler import NO_GPU, Booking, Host
from scheduler.calendar import Need

_LOW_LOAD, _HIGH_LOAD = 0.8, 0.95
_DISTANCE, _PACK = 11, 5


@dataclass(frozen=True)
class Machines:
    """What the heuristics are told in advance."""

    ids: list[str]
    always_alive: int
    seed: int


class FirstFitAware(Policy):
    """The safest machine that has room now."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site)
        self._order = machines.ids

    def plan(self, *, freed: bool) -> None:
        site = self.site
        alive = [host_id for host_id in self._order if site.fleet[host_id].host.online]
        free = {host_id: site.fleet[host_id].room(site.now).cpus for host_id in alive}
        most = max(free.values(), default=0)
        for task in sorted(site.pending.values(), key=lambda task: task.submitted_at) if most else ():
            if task.cpus <= most:
                host_id = next(host_id for host_id in alive if free[host_id] >= task.cpus)
                site.book(_booking(task, host_id, site.now))
                free[host_id] -= task.cpus
                most = max(free.values())


class FirstFitUnaware(FirstFitAware):
    """The same, in an order that has nothing to do with risk."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site, machines)
        self._order = random.Random(machines.seed).sample(machines.ids, len(machines.ids))


class TargetStretch(Policy):
    """Long tasks aim at safe machines, and go to a neighbour if they would wait longer than any task has so far."""

    def __init__(self, site: Site, machines: Machines) -> None:
        super().__init__(site)
        self._ids, self._always_alive = machines.ids, machines.always_alive
        self._usable = (machines.always_alive + self._alive()) // 2
        self._largest_stretch = 1.0
        areas = sorted((min(task.needs_seconds, 7 * DAY), task.cpus) for task in site.tasks.values())
        self._lengths = [seconds for seconds, _ in areas]
        self._areas = [0, *accumulate(seconds * cpus for seconds, cpus in areas)]

    def plan(self, *, freed: bool) -> None:
        self._adapt()
        for task in sorted(self.site.pending.values(), key=lambda task: task.submitted_at) if self._usable else ():
            start, host_id = self._choose(task)
            self._largest_stretch = max(self._largest_stretch, _stretch(task, start))
            self.site.book(_booking(task, host_id, start))

    def _choose(self, task: Task) -> tuple[float, str]:
        """The first machine that will do, or else the best of those tried."""
        target = self.target(task)
        best = math.inf, True, target
        for index in self._around(target):
            start = _earliest(task, self.site, self._ids[index], best[0])
            if _stretch(task, start) <= self.acceptable_stretch() or not self.site.fleet[self._ids[index]].bookings:
                return start, self._ids[index]
            best = min(best, (start, index != target, index))
        return best[0], self._ids[best[2]]

    def host_changed(self, host: Host) -> None:
        for task_id in list(self.site.planned):
            self.site.unbook(task_id)

    def acceptable_stretch(self) -> float:
        return self._largest_stretch

    def target(self, task: Task) -> int:
        return self._slot(task, self._usable)

    def _slot(self, task: Task, slots: int) -> int:
        """By the share of all work that is in longer tasks."""
        longer = 1 - self._areas[bisect_right(self._lengths, task.needs_seconds)] / self._areas[-1]
        return min(math.floor(longer * slots), slots - 1)

    def _around(self, target: int) -> Iterator[int]:
        steps = [0, *(sign * distance for distance in range(1, _DISTANCE + 1) for sign in (1, -1))]
        return (target + step for step in steps if 0 <= target + step < self._usable)

    def _alive(self) -> int:
        return sum(calendar.host.online for calendar in self.site.fleet)

    def _adapt(self) -> None:
        """Use fewer machines while they are lightly loaded, and more while they are full."""
        site, alive = self.site, self._alive()
        queued = {booking.host for booking in site.planned.values() if booking.start > site.now}
        calendars = (site.fleet[host_id] for host_id in self._ids[:alive])
        loads = [1 if c.host.id in queued else 1 - c.room(site.now).cpus / c.host.cpus for c in calendars]
        self._usable = min(self._usable, alive)
        while self._usable > self._always_alive and sum(loads[: self._usable]) < _LOW_LOAD * self._usable:
            self._usable -= 1
        while self._usable < alive and sum(loads[: self._usable]) >= _HIGH_LOAD * self._usable:
            self._usable += 1


class TargetAsap(TargetStretch):
    """Goes to a neighbour unless it can start at once."""

    def acceptable_stretch(self) -> float:
        return 1


class PackedTargetAsap(TargetAsap):
    """Aims only at every fifth machine, which leaves whole ones free for wide tasks."""

    def target(self, task: Task) -> int:
        return _PACK * self._slot(task, max(1, self._usable // _PACK))


def _stretch(task: Task, start: float) -> float:
    return (start + task.needs_seconds - task.submitted_at) / task.needs_seconds


def _earliest(task: Task, site: Site, host_id: str, latest: float) -> float:
    need = Need(0, None, task.cpus, 0)
    opening = site.fleet[host_id].opening([], need, task.limit_seconds, site.now, latest, site.now)
    return opening[0] if opening else math.inf


def _booking(task: Task, host_id: str, start: float) -> Booking:
    return Booking(task.id, host_id, (), NO_GPU, task.cpus, 0, start, start + task.limit_seconds, task.limit_seconds)
