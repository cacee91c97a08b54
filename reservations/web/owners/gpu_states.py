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

_AHEAD = timedelta(days=7)


@dataclass(frozen=True)
class GpuState:
    gpu: Gpu
    kind: str
    """mine, idle, used, broken or unknown."""
    title: str
    detail: str = ""


def of(hosts: Sequence[Host], now: datetime) -> dict[Host, list[GpuState]]:
    running = host_records.running_by_gpu(hosts)
    ahead, states = Span(now.timestamp(), (now + _AHEAD).timestamp()), {}
    for host in hosts:
        spans = availability.available(host, [gpu.uuid for gpu in host.gpus.all()], ahead)
        states[host] = [_state(gpu, running[host.pk, gpu.uuid], spans[gpu.uuid], ahead) for gpu in host.gpus.all()]
    return states


def _state(gpu: Gpu, running: list[Reservation], spans: list[Span], ahead: Span) -> GpuState:
    if gpu.is_broken:
        return GpuState(gpu, "broken", "Broken", gpu.fault or gpu.get_status_display())
    if not gpu.host.online:
        return GpuState(gpu, "unknown", "Unknown", "The host does not answer")
    if running:
        users = ", ".join(sorted({row.user.username for row in running}))
        ends = [row.reserved_until for row in running if not row.is_standby]
        return GpuState(gpu, "used", f"In use by {users}", f"until {when(max(ends))}" if ends else "on standby")
    if gpu.status == Gpu.Status.UNKNOWN:
        return GpuState(gpu, "unknown", "Unknown", gpu.get_status_display())
    if gpu.status == Gpu.Status.BUSY:
        accounts = sorted({process["user"] for process in gpu.reading.get("processes") or ()} - {""})
        return GpuState(gpu, "mine", "Yours, in use", f"by {', '.join(accounts)}" if accounts else "")
    if (until := reach(spans, ahead.start)) > ahead.start:
        return GpuState(gpu, "idle", "Lent and idle", f"until {when(instant(until))}" if until < ahead.end else "")
    return GpuState(gpu, "mine", "Yours", f"until {when(instant(spans[0].start))}" if spans else "not lent this week")
