"""Windows to suggest to an owner, from when they have left their own GPUs idle."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from gputide.core.instants import parse_zone
from gputide.core.spans import Span, subtract
from gputide.core.units import DAY, HOUR
from gputide.core.weekly import parse_weekly, weekly_spans
from reservations.models import Gpu, Habits, Host, MeanSample, User
from reservations.services.base.errors import Conflict, contained
from reservations.services.hosts import windows
from reservations.services.lent_time import availability

PATTERNS = {"weeknights": "Mon-Fri 19:00-08:00", "weekends": "Sat-Sun", "working days": "Mon-Fri 08:00-19:00"}
_LEAST_TIMES = {"weeknights": 10, "weekends": 4, "working days": 10}
_LOOKED_BACK, _MEASURED_EVERY = timedelta(weeks=8), timedelta(days=1)
_HOSTS_AT_ONCE = 10
_SEEN_SHARE = 0.8  # of its hours, or that night does not count


@dataclass(frozen=True)
class Suggestion:
    host: Host
    pattern: str
    zone: str
    gpu_uuids: list[str]
    idle_share: float
    """Of the GPU that was the least often idle."""
    times: int

    @property
    def hours(self) -> str:
        return PATTERNS[self.pattern]

    @property
    def gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.host.gpus.all() if gpu.uuid in self.gpu_uuids]


def measure_some(now: datetime) -> None:
    fresh = Habits.objects.filter(measured_at__gt=now - _MEASURED_EVERY).values("host")
    for host in Host.objects.filter(removed_at=None).exclude(pk__in=fresh)[:_HOSTS_AT_ONCE]:
        with contained(f"Host {host.pk}"):
            _measure(host, now)


def suggestions(hosts: Sequence[Host], now: datetime) -> list[Suggestion]:
    """The hosts come with their GPUs and windows."""
    by_host = Habits.objects.in_bulk([host.pk for host in hosts])
    return [found for host in hosts if host.pk in by_host for found in _suggestions(host, by_host[host.pk], now)]


def accept(actor: User, host: Host, pattern: str, gpu_uuids: Sequence[str]) -> None:
    """Only what the owner was shown."""
    now = timezone.now()
    matching = (s for s in suggestions([host], now) if s.pattern == pattern and set(s.gpu_uuids) == set(gpu_uuids))
    if (found := next(matching, None)) is None:
        raise Conflict("suggestion_changed", "That suggestion no longer stands, so nothing was lent.")
    common = {"timezone": found.zone, "gpu_uuids": found.gpu_uuids}
    weekly = parse_weekly(found.hours, now.astimezone(parse_zone(found.zone)).date())
    drafts = [common | {"start": w.start.isoformat(), "end": w.end.isoformat(), "rrule": w.rrule} for w in weekly]
    windows.create(actor, host, drafts)


def _measure(host: Host, now: datetime) -> None:
    latest = host.windows.order_by("created_at").values_list("timezone", flat=True).last()
    zone, past = (
        latest or host.hours_zone or str(settings.SITE_ZONE),
        Span((now - _LOOKED_BACK).timestamp(), now.timestamp()),
    )
    means = MeanSample.objects.filter(gpu__host=host, seconds=HOUR, at__gte=now - _LOOKED_BACK).exclude(owner_use=None)
    was_used: dict[str, dict[int, bool]] = defaultdict(dict)
    for uuid, at, use in means.values_list("gpu__uuid", "at", "owner_use"):
        was_used[uuid][int(at.timestamp() // HOUR)] = bool(use)
    idle = {}
    for pattern, spec in PATTERNS.items():
        whole = [span for span in weekly_spans(spec, zone, past) if past.start < span.start and span.end < past.end]
        idle[pattern] = {uuid: _tally(hours, whole) for uuid, hours in was_used.items()}
    Habits.objects.update_or_create(host=host, defaults={"measured_at": now, "zone": zone, "idle": idle})


def _tally(was_used: dict[int, bool], spans: Sequence[Span]) -> tuple[int, int]:
    """A minute's use spoils the whole night, since lending it would have been in the way."""
    times = ([was_used.get(hour) for hour in range(int(a // HOUR), -int(-b // HOUR))] for a, b in spans)
    seen = [hours for hours in times if any(hours) or hours.count(False) >= _SEEN_SHARE * len(hours)]
    return sum(not any(hours) for hours in seen), len(seen)


def _suggestions(host: Host, habits: Habits, now: datetime) -> Iterator[Suggestion]:
    week = Span(now.timestamp(), now.timestamp() + 7 * DAY)
    sound = [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken]
    for pattern, tallies in habits.idle.items():
        often = {
            uuid: (idle / times, times)
            for uuid, (idle, times) in tallies.items()
            if uuid in sound and times >= _LEAST_TIMES[pattern] and idle >= times * (1 - settings.STANDBY_RISK)
        }
        if not often:
            continue
        wanted = weekly_spans(PATTERNS[pattern], habits.zone, week)
        new = [uuid for uuid, spans in availability.decided(host, often, week).items() if subtract(wanted, spans)]
        if new:
            yield Suggestion(host, pattern, habits.zone, new, *min(often[uuid] for uuid in new))
