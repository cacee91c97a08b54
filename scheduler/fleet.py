"""The calendars of all hosts, which together are the plan that is being worked on."""

from collections.abc import Iterable, Iterator
from copy import copy

from scheduler.calendar import Calendar
from scheduler.packing import Mix
from scheduler.types import Booking


class Fleet:
    """Every host's calendar. Hosts that are alike form a group, so that a task is matched against them only once."""

    def __init__(self, calendars: Iterable[Calendar] = (), mix: Mix | None = None) -> None:
        self.mix = mix or Mix.of([])
        self.groups: dict[str, dict[str, Calendar]] = {}
        """The calendars, by `Host.likeness` and then by host id."""
        self._likeness_by_host: dict[str, str] = {}
        self._emptied: Fleet | None = None
        for calendar in calendars:
            self.put(calendar)

    def __getitem__(self, host_id: str) -> Calendar:
        return self.groups[self._likeness_by_host[host_id]][host_id]

    def __contains__(self, host_id: str) -> bool:
        return host_id in self._likeness_by_host

    def __iter__(self) -> Iterator[Calendar]:
        for group in self.groups.values():
            yield from group.values()

    @property
    def kinds(self) -> list[str]:
        """Every kind of GPU in the fleet, in alphabetical order."""
        kinds: set[str] = set()
        for group in self.groups.values():
            any_calendar = next(iter(group.values()))
            kinds.update(any_calendar.host.kinds)
        return sorted(kinds)

    def put(self, calendar: Calendar) -> None:
        """Add a host's calendar, or replace the one that the host has."""
        host = calendar.host
        if self._emptied and (host.id not in self or self[host.id].host is not host):
            self._emptied = None
        old_likeness = self._likeness_by_host.get(host.id, host.likeness)
        if old_likeness != host.likeness:
            del self.groups[old_likeness][host.id]
            if not self.groups[old_likeness]:
                del self.groups[old_likeness]
        self._likeness_by_host[host.id] = host.likeness
        self.groups.setdefault(host.likeness, {})[host.id] = calendar

    def book(self, booking: Booking) -> None:
        self.put(self[booking.host].plus(booking))

    def release(self, booking: Booking) -> None:
        self.put(self[booking.host].without(booking.task))

    def copy(self) -> "Fleet":
        duplicate = copy(self)
        duplicate.groups = {likeness: group.copy() for likeness, group in self.groups.items()}
        duplicate._likeness_by_host = self._likeness_by_host.copy()
        return duplicate

    def only(self, calendars: Iterable[Calendar]) -> "Fleet":
        """Return a fleet of just these calendars, with the same mix of tasks."""
        return Fleet(calendars, self.mix)

    def emptied(self) -> "Fleet":
        """Return the same hosts with nothing booked. The result is cached, so it must not be changed."""
        if self._emptied is None:
            self._emptied = self.only(calendar.emptied for calendar in self)
        return self._emptied
