"""Owners who take their hosts back at random moments of lent time."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gputide.core.spans import Span, intersect, subtract
from gputide.core.units import DAY, MINUTE
from gputide.simulation.site import Site

NOTICE_SECONDS = 5 * MINUTE

_WEEK = 7 * DAY


class Reclaim(NamedTuple):
    """An owner's taking back of a whole host. Nothing starts from `made_at` on, and all must be gone by `free_by`."""

    host_id: str
    made_at: float
    free_by: float
    until: float


def draw(
    host_id: str, lent: Sequence[Span], period: Span, *, per_week: float, grace_seconds: int, seed: int
) -> list[Reclaim]:
    """Return a host's reclaims. Each moment of lent time is equally likely, and one in reclaimed time is dropped."""
    lent_in_period = intersect(lent, [period])
    lent_seconds = sum(span.end - span.start for span in lent_in_period)
    if not per_week or not lent_seconds:
        return []
    expected_count = per_week * (period.end - period.start) / _WEEK
    per_lent_second = expected_count / lent_seconds
    rng = random.Random(f"reclaims {host_id} {seed}")

    reclaims = []
    for stretch in intersect(lent, [Span(period.start, lent[-1].end)]):
        made_at = stretch.start + round(rng.expovariate(per_lent_second))
        while made_at < min(stretch.end, period.end):
            # Where the lent time has no end in sight, the owner is taken to lend again after a day.
            until = stretch.end if stretch.end - made_at <= _WEEK else made_at + DAY
            reclaims.append(Reclaim(host_id, made_at, made_at + NOTICE_SECONDS + grace_seconds, until))
            made_at = until + round(rng.expovariate(per_lent_second))
    return reclaims


def enforce(site: Site, reclaim: Reclaim) -> None:
    """Take the time out of the host's calendar, stop its running tasks after the notice, and displace booked ones."""
    host = site.fleet[reclaim.host_id].host
    taken = Span(reclaim.made_at, reclaim.until)
    gpus = tuple(replace(gpu, lent=tuple(subtract(gpu.lent, [taken]))) for gpu in host.gpus)
    site.update_host(replace(host, gpus=gpus))
    stop_by = reclaim.made_at + NOTICE_SECONDS
    for booking in list(site.fleet[host.id].bookings.values()):
        if booking.task in site.running:
            site.stop_early(booking, stop_by)
        elif booking.start < taken.end:
            site.displace(booking.task)
    site.report_reclaim(host.id, stop_by)
