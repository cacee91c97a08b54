"""What each of an owner's GPUs is doing now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gputide.core.spans import Span, reach
from reservations.models import Gpu, Host, Reservation
from reservations.services.base.clock import instant
from reservations.services.hosts import host_records
from reservations.services.lent_time import availability
from reservations.web.filters import when

_LOOK_AHEAD = timedelta(days=7)


@dataclass(frozen=True)
class GpuState:
    gpu: Gpu
    kind: str
    """One of mine, idle, used, broken and unknown."""
    title: str
    detail: str = ""


def load_states(hosts: Sequence[Host], now: datetime) -> dict[Host, list[GpuState]]:
    running_by_gpu = host_records.running_by_gpu(hosts)
    week = Span(now.timestamp(), (now + _LOOK_AHEAD).timestamp())
    states_by_host = {}
    for host in hosts:
        gpus = host.gpus.all()
        lent_by_uuid = availability.bookable(host, [gpu.uuid for gpu in gpus], week)
        states_by_host[host] = [
            _gpu_state(gpu, running_by_gpu[host.pk, gpu.uuid], lent_by_uuid[gpu.uuid], week) for gpu in gpus
        ]
    return states_by_host


def _gpu_state(gpu: Gpu, running: list[Reservation], lent: list[Span], week: Span) -> GpuState:
    if gpu.is_broken:
        return GpuState(gpu, "broken", "Broken", gpu.fault or gpu.get_status_display())
    if not gpu.host.online:
        return GpuState(gpu, "unknown", "Unknown", "The host does not answer")
    if running:
        return _used_by_borrowers(gpu, running)
    if gpu.status == Gpu.Status.UNKNOWN:
        return GpuState(gpu, "unknown", "Unknown", gpu.get_status_display())
    if gpu.status == Gpu.Status.BUSY:
        return _used_by_owner(gpu)
    return _unused(gpu, lent, week)


def _used_by_borrowers(gpu: Gpu, running: list[Reservation]) -> GpuState:
    usernames = sorted({reservation.user.username for reservation in running})
    ends = [reservation.reserved_until for reservation in running if not reservation.is_standby]
    detail = f"until {when(max(ends))}" if ends else "on standby"
    return GpuState(gpu, "used", f"In use by {', '.join(usernames)}", detail)


def _used_by_owner(gpu: Gpu) -> GpuState:
    processes = gpu.reading.get("processes") or []
    unix_accounts = sorted({process["user"] for process in processes if process["user"]})
    detail = f"by {', '.join(unix_accounts)}" if unix_accounts else ""
    return GpuState(gpu, "mine", "Yours, in use", detail)


def _unused(gpu: Gpu, lent: list[Span], week: Span) -> GpuState:
    lent_until = reach(lent, week.start)
    if lent_until > week.start:
        detail = f"until {when(instant(lent_until))}" if lent_until < week.end else ""
        return GpuState(gpu, "idle", "Lent and idle", detail)
    detail = f"until {when(instant(lent[0].start))}" if lent else "not lent this week"
    return GpuState(gpu, "mine", "Yours", detail)
