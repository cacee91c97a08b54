"""Suggesting windows to an owner, going by when they have left their own GPUs idle.

A pattern is a kind of weekly time, such as weeknights. An occurrence is one instance of it, such as last Monday night.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone
from gputide.core.spans import Span, subtract
from gputide.core.units import DAY, HOUR
from gputide.core.weekly import parse_weekly, weekly_spans
from reservations.models import Gpu, Habits, Host, MeanSample, User
from reservations.services.base.errors import Conflict, skipped_on_failure
from reservations.services.hosts import windows
from reservations.services.lent_time import availability

_HOURS_BY_PATTERN = {"weeknights": "Mon-Fri 19:00-08:00", "weekends": "Sat-Sun", "working days": "Mon-Fri 08:00-19:00"}
_MIN_OCCURRENCES_BY_PATTERN = {"weeknights": 10, "weekends": 4, "working days": 10}
_LOOK_BACK = timedelta(weeks=8)
_MEASURE_EVERY = timedelta(days=1)
_HOSTS_AT_ONCE = 10
# An occurrence counts as idle only if there is telemetry for this share of its hours.
_MIN_SHARE_OF_HOURS_OBSERVED = 0.8


@dataclass(frozen=True)
class Suggestion:
    """A pattern in which some of a host's GPUs could be lent."""

    host: Host
    pattern: str
    zone: str
    gpu_uuids: list[str]
    idle_share: float
    """The share of occurrences that were idle, for the GPU that was idle least often."""
    times: int
    """The number of occurrences that this share rests on."""

    @property
    def hours(self) -> str:
        return _HOURS_BY_PATTERN[self.pattern]

    @property
    def gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.host.gpus.all() if gpu.uuid in self.gpu_uuids]


def measure_some(now: datetime) -> None:
    """Measure the owners' habits on a few of the hosts that have no recent measurement."""
    measured_lately = Habits.objects.filter(measured_at__gt=now - _MEASURE_EVERY).values("host")
    due_hosts = Host.objects.filter(removed_at=None).exclude(pk__in=measured_lately)
    for host in due_hosts[:_HOSTS_AT_ONCE]:
        with skipped_on_failure(f"Host {host.pk}"):
            _measure_habits(host, now)


def suggestions(hosts: Sequence[Host], now: datetime) -> list[Suggestion]:
    """Return the suggestions for these hosts, whose GPUs and windows should be prefetched."""
    habits_by_host = Habits.objects.in_bulk([host.pk for host in hosts])
    all_suggestions: list[Suggestion] = []
    for host in hosts:
        if host.pk in habits_by_host:
            all_suggestions.extend(_suggest_for_host(host, habits_by_host[host.pk], now))
    return all_suggestions


def accept(actor: User, host: Host, pattern: str, gpu_uuids: Sequence[str]) -> None:
    """Publish the windows of a suggestion, provided that it is still exactly what the owner was shown."""
    now = timezone.now()
    suggestion = _find_suggestion(host, pattern, gpu_uuids, now)
    today = now.astimezone(parse_zone(suggestion.zone)).date()
    drafts = [
        {
            "timezone": suggestion.zone,
            "gpu_uuids": suggestion.gpu_uuids,
            "start": weekly.start.isoformat(),
            "end": weekly.end.isoformat(),
            "rrule": weekly.rrule,
        }
        for weekly in parse_weekly(suggestion.hours, today)
    ]
    windows.create(actor, host, drafts)


def _find_suggestion(host: Host, pattern: str, gpu_uuids: Sequence[str], now: datetime) -> Suggestion:
    for suggestion in suggestions([host], now):
        if suggestion.pattern == pattern and set(suggestion.gpu_uuids) == set(gpu_uuids):
            return suggestion
    raise Conflict("suggestion_changed", "That suggestion no longer stands, so nothing was lent.")


def _is_known_zone(name: str | None) -> bool:
    """The system may have dropped a zone since its name was stored."""
    try:
        parse_zone(name or "")
    except InputError:
        return False
    return True


def _measure_habits(host: Host, now: datetime) -> None:
    latest_window_zone = host.windows.order_by("created_at").values_list("timezone", flat=True).last()
    zone = next(filter(_is_known_zone, [latest_window_zone, host.hours_zone]), None) or str(settings.SITE_ZONE)
    since = now - _LOOK_BACK
    past = Span(since.timestamp(), now.timestamp())
    use_by_gpu = _hourly_owner_use(host, since)
    counts_by_pattern = {}
    for pattern, hours in _HOURS_BY_PATTERN.items():
        occurrences = weekly_spans(hours, zone, past)
        whole_occurrences = [span for span in occurrences if past.start < span.start and span.end < past.end]
        counts_by_pattern[pattern] = {
            uuid: _count_idle_occurrences(was_used_by_hour, whole_occurrences)
            for uuid, was_used_by_hour in use_by_gpu.items()
        }
    Habits.objects.update_or_create(host=host, defaults={"measured_at": now, "zone": zone, "idle": counts_by_pattern})


def _hourly_owner_use(host: Host, since: datetime) -> dict[str, dict[int, bool]]:
    """Return whether the owner used each GPU in each observed hour. Hours are numbered from the Unix epoch."""
    hourly_means = MeanSample.objects.filter(gpu__host=host, seconds=HOUR, at__gte=since).exclude(owner_use=None)
    use_by_gpu: dict[str, dict[int, bool]] = defaultdict(dict)
    for uuid, at, owner_use in hourly_means.values_list("gpu__uuid", "at", "owner_use"):
        hour = int(at.timestamp() // HOUR)
        use_by_gpu[uuid][hour] = bool(owner_use)
    return use_by_gpu


def _count_idle_occurrences(was_used_by_hour: dict[int, bool], occurrences: Sequence[Span]) -> tuple[int, int]:
    """Return how many occurrences were idle, and how many were known to be either idle or used.

    A minute of use makes a whole night count as used, because lending that night would have been in the owner's way.
    """
    idle_count = 0
    used_count = 0
    for occurrence in occurrences:
        hours = range(math.floor(occurrence.start / HOUR), math.ceil(occurrence.end / HOUR))
        observations = [was_used_by_hour[hour] for hour in hours if hour in was_used_by_hour]
        if any(observations):
            used_count += 1
        elif len(observations) >= _MIN_SHARE_OF_HOURS_OBSERVED * len(hours):
            idle_count += 1
    return idle_count, idle_count + used_count


def _suggest_for_host(host: Host, habits: Habits, now: datetime) -> Iterator[Suggestion]:
    if not _is_known_zone(habits.zone):
        return
    coming_week = Span(now.timestamp(), now.timestamp() + 7 * DAY)
    working_uuids = [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken]
    for pattern, counts_by_gpu in habits.idle.items():
        share_and_count_by_idle_gpu = {
            uuid: (idle_count / known_count, known_count)
            for uuid, (idle_count, known_count) in counts_by_gpu.items()
            if uuid in working_uuids and _is_usually_idle(pattern, idle_count, known_count)
        }
        if not share_and_count_by_idle_gpu:
            continue
        pattern_spans = weekly_spans(_HOURS_BY_PATTERN[pattern], habits.zone, coming_week)
        decided_by_gpu = availability.lent_or_ruled_out(host, share_and_count_by_idle_gpu.keys(), coming_week)
        undecided_uuids = [uuid for uuid, decided in decided_by_gpu.items() if subtract(pattern_spans, decided)]
        if undecided_uuids:
            idle_share, times = min(share_and_count_by_idle_gpu[uuid] for uuid in undecided_uuids)
            yield Suggestion(host, pattern, habits.zone, undecided_uuids, idle_share=idle_share, times=times)


def _is_usually_idle(pattern: str, idle_count: int, known_count: int) -> bool:
    if known_count < _MIN_OCCURRENCES_BY_PATTERN[pattern]:
        return False
    return idle_count >= known_count * (1 - settings.STANDBY_RISK)
