"""A host's lent time in the coming weeks, as a drawing and as a list."""

from dataclasses import dataclass
from datetime import date, timedelta

from django.utils import timezone

from reservations.models import Host
from reservations.services.lent_time import availability
from reservations.web import drawings, local_time

_SHOWN_DAYS = 21
_LISTED_STRETCHES = 7


@dataclass(frozen=True)
class LentCalendar:
    days: dict[date, list[drawings.LentBlock]]
    stretches: list[tuple[availability.Stretch, str]]
    """Each stretch comes with the indices of its GPUs. They are empty if it has all of the host's GPUs."""


def build_calendar(host: Host, first_day: date | None = None) -> LentCalendar:
    """Build the calendar from `first_day` on. It never begins before today."""
    today = timezone.localdate()
    first_day = max(first_day or today, today)
    start = max(local_time.start_of_day(first_day), timezone.now())
    end = local_time.start_of_day(first_day + timedelta(days=_SHOWN_DAYS))
    stretches = availability.stretches(host, start, end)
    gpu_count = len(host.gpus.all())
    listed_stretches = []
    for stretch in stretches[:_LISTED_STRETCHES]:
        has_all_gpus = len(stretch.gpu_uuids) == gpu_count
        gpu_indices = "" if has_all_gpus else describe_gpu_indices(host, stretch.gpu_uuids)
        listed_stretches.append((stretch, gpu_indices))
    days = drawings.lent_blocks_by_day(stretches, first_day, day_count=_SHOWN_DAYS, gpu_count=gpu_count)
    return LentCalendar(days=days, stretches=listed_stretches)


def describe_gpu_indices(host: Host, uuids: list[str]) -> str:
    """Return the indices of some of a host's GPUs, such as `0, 2`."""
    index_by_uuid = {gpu.uuid: gpu.index for gpu in host.gpus.all()}
    return ", ".join(str(index_by_uuid[uuid]) for uuid in uuids)
