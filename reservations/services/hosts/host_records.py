"""Reading what owners see of their hosts' use and past. Callers have checked that the user manages the hosts."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db.models import QuerySet

from reservations.models import Event, Host, Reclaim, Reservation, Sample, Window

_CONFLICT_EVENT_KINDS = ("gpu_busy", "squatter", "overstay")


def events(host: Host) -> QuerySet[Event]:
    """Return what has happened on the host, newest first."""
    return host.events.all()


def conflicts_since(hosts: QuerySet[Host], since: datetime) -> QuerySet[Event]:
    """Return the events in which someone used a GPU that was not theirs at the time, newest first."""
    return Event.objects.filter(host__in=hosts, kind__in=_CONFLICT_EVENT_KINDS, at__gt=since).select_related("host")


def samples(host: Host, *, start: datetime | None, end: datetime | None) -> QuerySet[Sample]:
    host_samples = Sample.objects.filter(gpu__host=host).select_related("gpu")
    if start:
        host_samples = host_samples.filter(at__gte=start)
    if end:
        host_samples = host_samples.filter(at__lt=end)
    return host_samples


def windows(host: Host) -> list[Window]:
    """Return the host's windows, oldest first."""
    return list(host.windows.order_by("created_at"))


def find_reclaim(host: Host, reclaim_id: str | None) -> Reclaim | None:
    return host.reclaims.filter(pk=reclaim_id).first()


def all_reservations(host: Host) -> QuerySet[Reservation]:
    return host.reservations.select_related("task__user")


def current_and_coming_reservations(host: Host) -> QuerySet[Reservation]:
    return host.reservations.filter(stage__in=Reservation.OCCUPYING).select_related("user").order_by("starts_at")


def running_on_reclaimed_gpus(reclaim: Reclaim) -> list[Reservation]:
    if reclaim.freed_at:
        return []
    reclaimed_uuids = set(reclaim.gpu_uuids)
    granted = reclaim.host.reservations.filter(stage=Reservation.Stage.GRANTED).select_related("user")
    return [reservation for reservation in granted if reclaimed_uuids.intersection(reservation.gpu_uuids)]


def running_by_gpu(hosts: Sequence[Host]) -> defaultdict[tuple[str, str], list[Reservation]]:
    """Return the granted reservations by host id and GPU UUID. Only their user's name and their times are loaded."""
    granted = Reservation.objects.filter(host__in=hosts, stage=Reservation.Stage.GRANTED).select_related("user")
    granted = granted.only("host", "gpu_uuids", "started_at", "run_seconds", "stop_by", "is_standby", "user__username")
    running = defaultdict(list)
    for reservation in granted:
        for uuid in reservation.gpu_uuids:
            running[reservation.host_id, uuid].append(reservation)
    return running
