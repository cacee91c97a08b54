"""Saying what a task waits for, once it has a place at a later time."""

from datetime import timedelta

from django.utils import timezone

from gputide.core.spans import Span
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, State, Task
from reservations.services.lent_time import availability

_A_MOMENT = timedelta(seconds=1)


def explain(task: Task) -> Message | None:
    reservation = task.reservation
    if task.state != State.SCHEDULED or reservation is None or reservation.starts_at <= timezone.now():
        return None
    own_time = task.timing.start_at or task.timing.not_before
    if own_time and reservation.starts_at <= own_time + _A_MOMENT:
        return TaskMessage.WAITS_FOR_OWN_TIME()
    if cause := _explain_lent_time(reservation):
        return cause

    host = reservation.host
    occupying = host.reservations.filter(stage__in=Reservation.OCCUPYING, is_standby=False)
    earlier = list(occupying.filter(ends_at__lte=reservation.starts_at + _A_MOMENT).exclude(pk=reservation.pk))
    on_its_gpus = [other for other in earlier if set(other.gpu_uuids) & set(reservation.gpu_uuids)]
    right_before = [other for other in earlier if other.ends_at >= reservation.starts_at - _A_MOMENT]
    if set(right_before) & set(on_its_gpus):
        own_count = sum(other.user_id == task.user_id for other in on_its_gpus)
        end = max(other.reserved_until for other in on_its_gpus)
        return TaskMessage.BEHIND_TASKS(count=len(on_its_gpus), own_count=own_count, end=end)
    if right_before and not task.user.quota_rows:
        return TaskMessage.WAITS_FOR_CPUS_OR_MEMORY(host=host.name)
    if task.program.dataset_bytes.keys() - set(host.kept_datasets):
        return TaskMessage.WAITS_FOR_DATA(host=host.name)
    return TaskMessage.WAITS_FOR_QUOTA_OR_GAP()


def _explain_lent_time(reservation: Reservation) -> Message | None:
    """Return None if all of the reservation's GPUs are lent just before its start."""
    host = reservation.host
    start = reservation.starts_at
    just_before = Span((start - 2 * _A_MOMENT).timestamp(), (start - _A_MOMENT).timestamp())
    if not all(availability.published(host, reservation.gpu_uuids, just_before).values()):
        return TaskMessage.WAITS_FOR_LENT_TIME(host=host.name, start=start)
    if not all(availability.available(host, reservation.gpu_uuids, just_before).values()):
        return TaskMessage.WAITS_FOR_RECLAIM(host=host.name, start=start)
    return None
