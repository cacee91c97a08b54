"""When hosts are lent: windows, reclaims, and the record of past lent time."""

import re
from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.instants import WEEKDAYS, parse_zone
from gputide.core.recurrence import Recurrence
from gputide.core.spans import Span, intersect
from gputide.core.units import counted
from gputide.core.weekly import WeeklyWindow, spell_weekly
from reservations.models.base import Record
from reservations.models.hosts import Host


class Window(Record):
    """Time in which an owner lends GPUs or, as a blackout, keeps them. It may repeat."""

    class Kind(models.TextChoices):
        LEND = "lend"
        BLACKOUT = "blackout"

    host = models.ForeignKey(Host, models.CASCADE, related_name="windows")
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.LEND)
    timezone = models.CharField(max_length=64)
    # ISO 8601 text, as the owner gave it. A timestamp column would turn "19:00 in Berlin" into one UTC instant, and
    # lose the wall-clock time that every later occurrence keeps.
    start = models.CharField(max_length=40)
    end = models.CharField(max_length=40)
    rrule = models.CharField(max_length=500, blank=True)
    gpu_uuids = models.JSONField(null=True, blank=True, help_text="No value means all of the host's GPUs.")
    calendar = models.CharField(max_length=100, blank=True, help_text="The name of the one that it was imported from.")
    occurrences = models.JSONField(default=list, blank=True, help_text="That calendar's, in Unix seconds.")

    def __str__(self) -> str:
        if problem := self.find_problem():
            return f"{self.start} to {self.end}, set aside: {problem}"
        start = f"{self.first_start:%a %d %b %Y %H:%M}"
        if self.calendar:
            times = counted(len(self.occurrences), "time")
            hours = f"{self.calendar}: {times} from {start} to {self.first_end:%a %d %b %Y %H:%M}"
        elif weekly := self.weekly:
            hours = spell_weekly([weekly])
        else:
            hours = f"{start} to {self.first_end:%a %d %b %H:%M}"
            if self.rrule:
                hours += f", then {self.rrule}"
        return f"{hours} ({self.timezone})"

    def find_problem(self) -> str:
        """Say why the window can no longer be read, such as a zone that the system has dropped. Empty if it can."""
        try:
            first_start = self.first_start.timestamp()
            self.recurrence.spans(Span(first_start, first_start))
        except (InputError, ValueError) as error:
            return str(error)
        return ""

    def spans(self, within: Span) -> list[Span]:
        """Return the window's times. If it cannot be read it lends nothing, or as a blackout it keeps all the time."""
        if self.calendar:
            return intersect([Span(*occurrence) for occurrence in self.occurrences], [within])
        try:
            return self.recurrence.spans(within)
        except (InputError, ValueError):
            return [within] if self.kind == self.Kind.BLACKOUT else []

    @property
    def weekly(self) -> WeeklyWindow | None:
        """The window as weekly hours, or None if it does not simply repeat on some days of each week."""
        match = re.fullmatch(r"FREQ=WEEKLY;BYDAY=((?:(?:MO|TU|WE|TH|FR|SA|SU),?)+)", self.rrule)
        if not match or self.find_problem():
            return None
        start = self.first_start.replace(tzinfo=None)
        end = self.first_end.replace(tzinfo=None)
        if end - start > timedelta(days=1):
            return None
        day_codes = match[1].split(",")
        weekdays = frozenset(number for number, name in enumerate(WEEKDAYS) if name[:2].upper() in day_codes)
        return WeeklyWindow(start, end, weekdays)

    @property
    def recurrence(self) -> Recurrence:
        start = datetime.fromisoformat(self.start)
        end = datetime.fromisoformat(self.end)
        return Recurrence(start, end, parse_zone(self.timezone), self.rrule)

    @property
    def first_start(self) -> datetime:
        return self._local(self.recurrence.start)

    @property
    def first_end(self) -> datetime:
        return self._local(self.recurrence.end)

    def _local(self, moment: datetime) -> datetime:
        return datetime.fromtimestamp(self.recurrence.instant(moment), self.recurrence.zone)


class ReclaimQuerySet(models.QuerySet["Reclaim"]):
    def in_force(self) -> Self:
        return self.exclude(until__lte=timezone.now())


class Reclaim(Record):
    """An owner taking lent GPUs back, from its creation to `until`. With no `until`, it lasts until it is undone."""

    class Mode(models.TextChoices):
        DRAIN = "drain", "Let running tasks finish"
        NOTICE = "notice", "Stop them after a notice period"
        NOW = "now", "Stop them now, with no grace"

    host = models.ForeignKey(Host, models.CASCADE, related_name="reclaims")
    mode = models.CharField(max_length=20, choices=Mode)
    gpu_uuids = models.JSONField()
    until = models.DateTimeField(null=True, blank=True)
    local_id = models.CharField(max_length=200, blank=True, help_text="Set if it was made on the host itself.")
    free_by = models.DateTimeField()
    host_version = models.PositiveBigIntegerField()
    confirmed_at = models.DateTimeField(null=True, blank=True)
    freed_at = models.DateTimeField(null=True, blank=True)

    objects = ReclaimQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.mode} at {self.created_at:%Y-%m-%d %H:%M}"

    @property
    def status(self) -> str:
        """Only the host can say that its GPUs are free."""
        if self.confirmed_at is None:
            return "unconfirmed"
        return "free" if self.freed_at else "stopping"


class LentTime(models.Model):
    """Time in the past for which some of a host's GPUs were lent, whatever has become of its windows since."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+", db_index=False)
    start = models.DateTimeField()
    end = models.DateTimeField()
    gpus = models.PositiveIntegerField()

    class Meta:
        indexes = [models.Index(fields=["host", "end"], name="lent_time_by_host")]

    def __str__(self) -> str:
        return f"{self.gpus} from {self.start} to {self.end}"


class HourOfUse(models.Model):
    """What a host's closed attempts add up to in one hour, so that a page need not read them all."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="+", db_index=False)
    at = models.DateTimeField()
    reserved_gpu_seconds = models.FloatField(default=0)
    used_gpu_seconds = models.FloatField(default=0)
    joules = models.FloatField(null=True, help_text="Null if none of them reported power.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["host", "at"], name="one_total_for_an_hour")]

    def __str__(self) -> str:
        return f"{self.host_id} from {self.at}"
