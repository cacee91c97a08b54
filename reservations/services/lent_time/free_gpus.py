"""Which GPUs are lent and not booked, and when. This is for display: only the planner says what a task would get."""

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
    """A GPU, with the times at which it is lent and booked."""

    gpu: Gpu
    lent: list[Span]
    booked: list[Span]

    @cached_property
    def free(self) -> list[Span]:
        return subtract(self.lent, self.booked)


def cards(hosts: Sequence[Host], within: Span) -> list[Card]:
    """Return the times of every GPU of these hosts. A GPU that is broken or missing is never lent.

    The hosts' GPUs, windows and reclaims should be prefetched.
    """
    claims = Claim.objects.filter(
        gpu__host__in=hosts, starts_at__lt=instant(within.end), ends_at__gt=instant(within.start)
    )
    booked_by_gpu_id = defaultdict(list)
    for gpu_id, start, end in claims.values_list("gpu", "starts_at", "ends_at"):
        booked_by_gpu_id[gpu_id].append(Span(start.timestamp(), end.timestamp()))
    all_cards = []
    for host in hosts:
        working_uuids = [gpu.uuid for gpu in host.gpus.all() if not gpu.is_broken]
        lent_by_uuid = availability.bookable(host, working_uuids, within)
        for gpu in host.gpus.all():
            all_cards.append(Card(gpu, lent=lent_by_uuid.get(gpu.uuid, []), booked=booked_by_gpu_id[gpu.pk]))
    return all_cards


def longest_free_part(cards: Sequence[Card], wanted: Span, gpus: int) -> Span | None:
    """Return the longest part of `wanted`, in whole minutes, in which `gpus` of the cards are free.

    Of parts that are equally long, the earliest is returned.
    """
    usable_spans: list[Span] = []
    for card in cards:
        usable_spans += intersect(card.free, [wanted])

    candidates = []
    for start in {span.start for span in usable_spans}:
        latest_ends_first = sorted((span.end for span in usable_spans if span.start <= start < span.end), reverse=True)
        if len(latest_ends_first) < gpus:
            continue
        end = latest_ends_first[gpus - 1]
        whole_minutes = Span(ceil(start / MINUTE) * MINUTE, floor(end / MINUTE) * MINUTE)
        if whole_minutes.start < whole_minutes.end:
            candidates.append(whole_minutes)
    return max(sorted(candidates), key=lambda span: span.end - span.start, default=None)
