"""Reading what is recorded about one task. Callers have got the task from `access`."""

from django.db.models import QuerySet

from reservations.models import Event, Gpu, Notice, Reservation, Task


def events(task: Task) -> QuerySet[Event]:
    """Return what has happened to the task, newest first."""
    return task.events.all()


def attempts(task: Task) -> list[Reservation]:
    """Return the reservations that were granted, in order, with their hosts."""
    return list(task.reservations.exclude(attempt=None).select_related("host").order_by("attempt"))


def last_started_attempt(task: Task) -> Reservation | None:
    return task.reservations.exclude(started_at=None).order_by("attempt").last()


def reserved_gpus(reservation: Reservation) -> list[Gpu]:
    return list(reservation.host.gpus.filter(uuid__in=reservation.gpu_uuids))


def last_move_notice(task: Task) -> Notice | None:
    """Return the latest notice that the task has lost its place."""
    return Notice.objects.filter(task=task, kind=Notice.Kind.MOVED).last()
