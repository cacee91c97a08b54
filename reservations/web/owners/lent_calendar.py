"""A host's lent time in the coming weeks, as a drawing and as a list."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from django.utils import timezone

from reservations.models import Host
from reservations.services.lent_time import availability
from reservations.web import drawings

_DAYS, _LISTED = 21, 7


@dataclass(frozen=True)
class Outlook:
    days: dict[date, list[drawings.Block]]
    stretches: list[tuple[availability.Stretch, str]]
    """Each with the numbers of its GPUs, unless it has all of them."""


def of(host: Host, first: date | None = None) -> Outlook:
    first = max(filter(None, [first, timezone.localdate()]))
    start, end = (timezone.make_aware(datetime.combine(first + timedelta(days=n), time())) for n in (0, _DAYS))
    stretches = availability.stretches(host, max(start, timezone.now()), end)
    numbers = {gpu.uuid: str(gpu.index) for gpu in host.gpus.all()}
    listed = [
        (row, "" if len(row.gpu_uuids) == len(numbers) else ", ".join(numbers[uuid] for uuid in row.gpu_uuids))
        for row in stretches[:_LISTED]
    ]
    return Outlook(drawings.lent_days(stretches, first, _DAYS, len(numbers)), listed)
