"""One host's bookings, and the time that they leave free."""

from collections import Counter
from collections.abc import Iterable
from math import inf

from gputide.core.spans import Span, intersect, reach, subtract
from scheduler.types import Booking, Host


class Calendar:
    """A working copy: booking and releasing leave the `Host` that it was made from unchanged."""

    def __init__(self, host: Host, bookings: Iterable[Booking] | None = None) -> None:
        self.host = host
        self.bookings = {booking.task: booking for booking in (host.bookings if bookings is None else bookings)}
        self._lent = {gpu.uuid: gpu.lent for gpu in host.gpus}

    def book(self, booking: Booking) -> None:
        self.bookings[booking.task] = booking

    def release(self, task: str) -> Booking:
        return self.bookings.pop(task)

    def free_time(self, uuids: Iterable[str], cpus: int, memory_mib: int) -> dict[str, list[Span]]:
        """When each GPU is lent and unbooked, while the host also has these CPUs and this memory to spare."""
        roomy = self.roomy(cpus, memory_mib)
        taken: dict[str, list[Span]] = {uuid: [] for uuid in uuids}
        for booking in self.bookings.values():
            for uuid in booking.gpus:
                if uuid in taken:
                    taken[uuid].append(booking.span)
        return {uuid: intersect(subtract(self._lent.get(uuid, ()), spans), roomy) for uuid, spans in taken.items()}

    def free_until(self, booking: Booking, since: float) -> float:
        """How far from `since` the resources of `booking` stay free."""
        free = self.free_time(booking.gpus, booking.cpus, booking.memory_mib)
        needed = free.values() or [self.roomy(booking.cpus, booking.memory_mib)]
        return min(reach(spans, since) for spans in needed)

    def fits(self, booking: Booking, now: float) -> bool:
        """Whether `booking` can be added. Its past need not be lent, but even that may overlap no other's."""
        if any(_collide(booking, other) for other in self.bookings.values()):
            return False
        return self.free_until(booking, max(booking.start, now)) >= booking.end

    def accepts(self, booking: Booking, features: frozenset[str], now: float) -> bool:
        """Whether a booking that was planned on an older snapshot still stands, in place of its task's old one."""
        others = Calendar(self.host, (other for other in self.bookings.values() if other.task != booking.task))
        return self.host.online and features <= self.host.features and others.fits(booking, now)

    def roomy(self, cpus: int, memory_mib: int) -> list[Span]:
        """When the host has these CPUs and this memory to spare."""
        cpu_steps: Counter[float] = Counter()
        memory_steps: Counter[float] = Counter()
        for booking in self.bookings.values():
            for instant, sign in ((booking.start, 1), (booking.end, -1)):
                cpu_steps[instant] += sign * booking.cpus
                memory_steps[instant] += sign * booking.memory_mib
        instants = [-inf, *sorted(cpu_steps)]
        full = []
        for start, end in zip(instants, [*instants[1:], inf], strict=True):
            cpus += cpu_steps[start]
            memory_mib += memory_steps[start]
            if cpus > self.host.cpus or memory_mib > self.host.memory_mib:
                full.append(Span(start, end))
        return subtract([Span(-inf, inf)], full)


def _collide(one: Booking, other: Booking) -> bool:
    return one.start < other.end and other.start < one.end and not set(one.gpus).isdisjoint(other.gpus)
