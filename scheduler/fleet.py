"""The plan that is being worked on."""

from collections.abc import Iterable, Iterator
from copy import copy

from scheduler.calendar import Calendar
from scheduler.packing import Mix
from scheduler.types import Booking


class Fleet:
    """Every host's calendar. Hosts that are alike are kept together, so that a task is matched against them once."""

    def __init__(self, calendars: Iterable[Calendar] = (), mix: Mix | None = None) -> None:
        self.mix = mix or Mix.of([])
        self.groups: dict[str, dict[str, Calendar]] = {}
        self._likeness: dict[str, str] = {}
        self._emptied: Fleet | None = None
        for calendar in calendars:
            self.put(calendar)

    def __getitem__(self, host_id: str) -> Calendar:
        return self.groups[self._likeness[host_id]][host_id]

    def __contains__(self, host_id: str) -> bool:
        return host_id in self._likeness

    def __iter__(self) -> Iterator[Calendar]:
        return (calendar for group in self.groups.values() for calendar in group.values())

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for group in self.groups.values() for kind in next(iter(group.values())).host.kinds})

    def put(self, calendar: Calendar) -> None:
        host = calendar.host
        if self._emptied and (host.id not in self or self[host.id].host is not host):
            self._emptied = None
        if (old := self._likeness.get(host.id, host.likeness)) != host.likeness:
            del self.groups[old][host.id]
            if not self.groups[old]:
                del self.groups[old]
        self._likeness[host.id] = host.likeness
        self.groups.setdefault(host.likeness, {})[host.id] = calendar

    def book(self, booking: Booking) -> None:
        self.put(self[booking.host].plus(booking))

    def release(self, booking: Booking) -> None:
        self.put(self[booking.host].without(booking.task))

    def copy(self) -> "Fleet":
        twin = copy(self)
        twin.groups = {likeness: group.copy() for likeness, group in self.groups.items()}
        twin._likeness = self._likeness.copy()
        return twin

    def only(self, calendars: Iterable[Calendar]) -> "Fleet":
        return Fleet(calendars, self.mix)

    def emptied(self) -> "Fleet":
        """The same hosts, with nothing booked. It is kept, so it must not be changed."""
        self._emptied = self._emptied or self.only(calendar.emptied for calendar in self)
        return self._emptied
