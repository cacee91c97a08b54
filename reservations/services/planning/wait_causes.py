"""Saying what a task waits for, once it has a place at a later time."""

from datetime import timedelta

from django.db.models import Sum
from django.utils import timezone

from gputide.core.spans import Span
from reservations.messages import Message, TaskMessage
from reservations.models import Claim, Reservation, State, Task
from reservations.services.lent_time import availability

_A_MOMENT = timedelta(seconds=1)


def explain(task: Task) -> Message | None:
    reservation = task.reservation
    if task.state != State.SCHEDULED or reservation is None or reservation.starts_at <= timezone.now():
        return None
    own_time = task.timing.start_at or task.timing.not_before
    if own_time and reservation.starts_at <= own_time + _A_MOMENT:
        return TaskMessage.WAITS_FOR_OWN_TIME()
    if cause := _explain_lent_time(reservation) or _explain_bookings_ahead(reservation):
        return cause
    host = reservation.host
    if _lacks_cpus_or_memory_before(reservation):
        return TaskMessage.WAITS_FOR_CPUS_OR_MEMORY(host=host.name)
    if task.program.dataset_bytes.keys() - set(host.kept_datasets):
        return TaskMessage.WAITS_FOR_DATA(host=host.name)
    return TaskMessage.WAITS_FOR_QUOTA_OR_GAP()


def _explain_bookings_ahead(reservation: Reservation) -> Message | None:
    """Return None unless another booking has one of its GPUs right up to its start."""
    on_its_gpus = Claim.objects.filter(gpu__host=reservation.host_id, gpu__uuid__in=reservation.gpu_uuids)
    earlier_claims = on_its_gpus.filter(ends_at__lte=reservation.starts_at + _A_MOMENT)
    ahead = Reservation.objects.filter(pk__in=earlier_claims.values("reservation")).exclude(pk=reservation.pk)
    last = ahead.order_by("ends_at").last()
    if last is None or last.ends_at < reservation.starts_at - _A_MOMENT:
        return None
    own_count = ahead.filter(user=reservation.user_id).count()
    return TaskMessage.BEHIND_TASKS(count=ahead.count(), own_count=own_count, end=last.reserved_until)


def _lacks_cpus_or_memory_before(reservation: Reservation) -> bool:
    host = reservation.host
    just_before = reservation.starts_at - _A_MOMENT
    occupying = host.reservations.filter(stage__in=Reservation.OCCUPYING, is_standby=False)
    taken = occupying.filter(starts_at__lte=just_before, ends_at__gt=just_before).aggregate(
        cpus=Sum("cpus", default=0), memory_mib=Sum("memory_mib", default=0)
    )
    lacks_cpus = taken["cpus"] + reservation.cpus > (host.cpus or 0)
    lacks_memory = taken["memory_mib"] + reservation.memory_mib > (host.memory_mib or 0)
    return bool(lacks_cpus or lacks_memory)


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
