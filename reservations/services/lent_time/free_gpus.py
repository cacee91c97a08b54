"""Which GPUs are lent and not booked, and when. It is for showing: only the planner says what a task would get."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor

from gputide.core.spans import Span, intersect, subtract
from gputide.core.units import MINUTE
from reservations.models import Claim, Gpu, Host
from reservations.services.base.clock import instant
from reservations.services.lent_time import availability


@dataclass(frozen=True)
class Card:
    gpu: Gpu
    lent: list[Span]
    booked: list[Span]

    @cached_property
    def free(self) -> list[Span]:
        return subtract(self.lent, self.booked)


def cards(hosts: Sequence[Host], within: Span) -> list[Card]:
    """The hosts come with their GPUs, windows and reclaims. A card that is broken or gone is never lent."""
    claims = Claim.objects.filter(
        gpu__host__in=hosts, starts_at__lt=instant(within.end), ends_at__gt=instant(within.start)
    )
    booked = defaultdict(list)
    for gpu_id, start, end in claims.values_list("gpu", "starts_at", "ends_at"):
        booked[gpu_id].append(Span(start.timestamp(), end.timestamp()))
    found = []
    for host in hosts:
        spans = availability.available(host, [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken], within)
        found += [Card(gpu, spans.get(gpu.uuid, []), booked[gpu.pk]) for gpu in host.gpus.all()]
    return found


def trimmed(cards: Sequence[Card], wanted: Span, gpus: int, after_seconds: int) -> Span | None:
    """The most of `wanted`, in whole minutes, in which that many cards are free, with seconds to spare after it."""
    parts = [
        part
        for card in cards
        for free in card.free
        for part in intersect([Span(free.start, free.end - after_seconds)], [wanted])
    ]
    found = []
    for start in {part.start for part in parts}:
        ends = sorted((part.end for part in parts if part.start <= start < part.end), reverse=True)
        if len(ends) >= gpus:
            found.append(Span(ceil(start / MINUTE) * MINUTE, floor(ends[gpus - 1] / MINUTE) * MINUTE))
    return max((span for span in sorted(found) if span.start < span.end), key=lambda s: s.end - s.start, default=None)
