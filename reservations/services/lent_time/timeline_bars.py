"""The bars on the timeline, which show when GPUs are reserved.

A bar for another user's reservation says only that the time is taken.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import Q

from gputide.core.spans import Span
from gputide.core.units import MINUTE
from reservations.models import Host, Reservation, Task, User
from reservations.services.base.clock import instant

_NARROW_SHARE_OF_TIMELINE = 1 / 200


class Bar(NamedTuple):
    start: float
    end: float
    is_own: bool
    task_id: str
    """It is empty for another user's task, and for a bar that stands for several short tasks."""


BarsByGpu = dict[tuple[str, str], list[Bar]]
"""The key is a host's id and a GPU's UUID. A GPU with no bars is left out."""


def load_bars(viewer: User, hosts: Sequence[Host], within: Span) -> BarsByGpu:
    reservations = Reservation.objects.filter(
        Q(stage__in=Reservation.OCCUPYING) | Q(ended_at__gt=instant(within.start)),
        host__in=hosts,
        is_standby=False,  # A standby task's time can still be booked.
        kill_by__gt=instant(within.start),
        starts_at__lt=instant(within.end),
    )
    columns = ("host", "gpu_uuids", "user", "task", "starts_at", "stop_by", "ended_at")
    rows = reservations.order_by("starts_at").values_list(*columns)
    bars_by_gpu = defaultdict(list)
    for host_id, uuids, user_id, task_id, starts_at, stop_by, ended_at in rows:
        is_own = user_id == viewer.pk
        end = ended_at or stop_by
        bar = Bar(starts_at.timestamp(), end.timestamp(), is_own, task_id if is_own else "")
        for uuid in uuids:
            bars_by_gpu[host_id, uuid].append(bar)
    narrow_seconds = (within.end - within.start) * _NARROW_SHARE_OF_TIMELINE
    return {gpu: list(_join_neighbours(bars, narrow_seconds)) for gpu, bars in bars_by_gpu.items()}


def load_task_names(bars_by_gpu: BarsByGpu) -> dict[str, str]:
    """Return the names of the tasks that the bars stand for, by id."""
    task_ids: set[str] = set()
    for bars in bars_by_gpu.values():
        task_ids.update(bar.task_id for bar in bars)
    tasks = Task.objects.filter(pk__in=task_ids).select_related("program", "resources")
    return {task.pk: str(task) for task in tasks}


def _join_neighbours(bars: list[Bar], narrow_seconds: float) -> Iterator[Bar]:
    previous = bars[0]
    for bar in bars[1:]:
        if _should_join(previous, bar, narrow_seconds):
            previous = Bar(previous.start, max(previous.end, bar.end), bar.is_own, task_id="")
        else:
            yield previous
            previous = bar
    yield previous


def _should_join(previous: Bar, bar: Bar, narrow_seconds: float) -> bool:
    """Neighbours become one bar, unless they are the viewer's own and are wide enough to be told apart."""
    if bar.is_own != previous.is_own or bar.start >= previous.end + MINUTE:
        return False
    if not bar.is_own:
        return True
    if bar.end - bar.start >= narrow_seconds:
        return False
    is_previous_joined = not previous.task_id
    return is_previous_joined or previous.end - previous.start < narrow_seconds
