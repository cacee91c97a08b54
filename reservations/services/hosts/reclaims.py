"""Owners taking lent GPUs back early."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

import scheduler
from gputide.core.protocol import HostReport, LocalReclaim
from gputide.core.reason_codes import Reason
from gputide.core.spans import merge, reach
from gputide.core.units import counted
from reservations.messages import HostMessage
from reservations.models import Host, Reclaim, Reservation, Task, User
from reservations.services.attempts import causes, displacement, holds
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import instant, seconds
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.hosts import registration
from reservations.services.lent_time import availability, host_losses

DEFAULT_NOTICE_SECONDS = 300
_STANDBY_STAKE = 0.001  # more than an idle card's, and less than any guaranteed task's


@dataclass(frozen=True)
class Effect:
    reclaim: Reclaim
    running: list[Task]
    displaced: list[Task]

    @property
    def affected(self) -> list[Task]:
        return self.running + self.displaced


def reclaim(
    actor: User,
    seen: Host,
    mode: str,
    *,
    notice_seconds: int = DEFAULT_NOTICE_SECONDS,
    gpu_uuids: list[str] | None = None,
    gpu_count: int | None = None,
    until: datetime | None = None,
    dry_run: bool = False,
) -> Effect:
    """Without `until`, the GPUs stay with the owner to the end of the current or coming lent stretch."""
    registration.authorise(actor, seen)
    registration.check_gpus(seen, gpu_uuids)
    if gpu_uuids and gpu_count:
        raise Invalid("gpu_count", "Give gpu_uuids or gpu_count, not both.")
    with displacement.changing(seen.pk, dry_run=dry_run) as host:
        now = timezone.now()
        if until and until <= now:
            raise Invalid("until", "That time has passed.")
        granted = locks.reservations(host, stage=Reservation.Stage.GRANTED)
        uuids = gpu_uuids or _cheapest(host, granted, gpu_count, now)
        running = _on(uuids, granted)
        if mode != Reclaim.Mode.DRAIN:
            host_losses.note(host, now)
            for reservation in running:
                stop_by = now + seconds(notice_seconds if mode == Reclaim.Mode.NOTICE else 0)
                grace = seconds(reservation.task.timing.grace_seconds if mode == Reclaim.Mode.NOTICE else 0)
                displacement.stop(reservation, stop_by, stop_by + grace, Reason.RECLAIMED)
        wakeups.host_changed(host)
        record = host.reclaims.create(
            created_at=now,
            mode=mode,
            gpu_uuids=uuids,
            until=until or _end_of_stretch(host, uuids, now),
            free_by=now,
            host_version=host.version,
        )
        events.record(host, "reclaimed", HostMessage.RECLAIMED(gpus=len(uuids), mode=str(mode)), actor)
        return Effect(record, [reservation.task for reservation in running], _enforce(host, record, now))


def undo(actor: User, seen: Host) -> None:
    """Lend again by the host's windows. Tasks that were told to stop still do."""
    registration.authorise(actor, seen)
    with locks.host(seen.pk) as host:
        if not host.reclaims.in_force().filter(local_id="").update(until=timezone.now()):
            if host.reclaims.in_force().exists():
                raise Conflict(
                    "reclaimed_locally", "It was taken back on the host. Run `gputide agent reclaim --undo` there."
                )
            raise Conflict("not_reclaimed", f"No reclaim is in force on {host.name}.")
        events.record(host, "reclaim_undone", HostMessage.RECLAIM_UNDONE(), actor)
        wakeups.host_changed(host, freed=True)


def follow_host(locked_host: Host, local: LocalReclaim | None, now: datetime) -> None:
    """Mirror a reclaim that was made on the host itself, which has seen to its running tasks."""
    host, local_id = locked_host, local.id if local else ""
    if host.reclaims.in_force().exclude(local_id__in=["", local_id]).update(until=now):
        wakeups.host_changed(host, freed=True)
    if local is None or host.reclaims.filter(local_id=local_id).exists():
        return
    record = host.reclaims.create(
        created_at=now,
        local_id=local_id,
        mode=local.mode if local.mode in Reclaim.Mode.values else Reclaim.Mode.NOW,
        gpu_uuids=[gpu.uuid for gpu in host.gpus.all()],
        until=instant(local.until) if local.until else None,
        free_by=now,
        host_version=0,
    )
    if local.mode != Reclaim.Mode.DRAIN:
        host_losses.note(host, now)
    wakeups.host_changed(host)
    events.record(host, "reclaimed", HostMessage.RECLAIMED_ON_HOST(mode=local.mode))
    _enforce(host, record, now)


def confirm(locked_host: Host, report: HostReport, now: datetime) -> None:
    """Go by what the host says that it runs, not by what it should be running."""
    occupied = {uuid for attempt in report.attempts if attempt.ended_at is None for uuid in attempt.gpu_uuids}
    occupied.update(gpu.uuid for gpu in report.gpus if gpu.settling)
    awaited = list(locked_host.reclaims.filter(freed_at=None, host_version__lte=report.obeyed_version))
    for reservation in locks.reservations(locked_host, stage=Reservation.Stage.GRANTED) if awaited else ():
        occupied.update(reservation.gpu_uuids)
    if awaited:
        occupied.update(holds.overstayed(locked_host, report, since=min(record.created_at for record in awaited)))
    for record in awaited:
        record.confirmed_at = record.confirmed_at or now
        record.freed_at = now if occupied.isdisjoint(record.gpu_uuids) else None
        record.save()
    if any(record.freed_at for record in awaited):
        events.record(locked_host, "reclaim_confirmed", HostMessage.RECLAIM_CONFIRMED())


def _enforce(host: Host, record: Reclaim, now: datetime) -> list[Task]:
    """Return the tasks that lose their places. Only after that is it known when the GPUs will be free."""
    displaced = displacement.displace_misfits(host, Reason.RECLAIMED, causes.explain(Reason.RECLAIMED, host), now)
    running = _on(record.gpu_uuids, locks.reservations(host, stage=Reservation.Stage.GRANTED))
    record.free_by = max([now, *(row.kill_by for row in running)])
    record.save()
    return displaced


def _on(uuids: Sequence[str], rows: Sequence[Reservation]) -> list[Reservation]:
    return [row for row in rows if not row.gpu_uuids or set(row.gpu_uuids) & set(uuids)]


def _cheapest(host: Host, granted: Sequence[Reservation], count: int | None, now: datetime) -> list[str]:
    """All GPUs, or `count` lent ones that lose the least work."""
    uuids = [gpu.uuid for gpu in host.gpus.all()]
    if not uuids:
        raise Conflict("no_gpus", f"{host.name} has not reported any GPU.")
    if count is None:
        return uuids
    if count > len(uuids):
        raise Invalid("gpu_count", f"{host.name} has only {counted(len(uuids), 'GPU')}.")
    lent_time = availability.available(host, uuids, availability.planning_range(now))
    lent_now = [uuid for uuid in uuids if reach(lent_time[uuid], now.timestamp()) > now.timestamp()]
    # Among cards that lose as little, those with the least booked on them displace the fewest tasks.
    planned = locks.reservations(host, stage=Reservation.Stage.PLANNED, is_standby=False)
    booked = Counter(uuid for row in planned for uuid in row.gpu_uuids)
    at_stake = [
        (row.gpu_uuids, _STANDBY_STAKE if row.is_standby else 1 + row.unsaved_seconds(now) * len(row.gpu_uuids))
        for row in granted
    ]
    chosen = scheduler.cheapest_gpus(count, sorted(lent_now, key=booked.__getitem__), at_stake)
    return [*chosen, *(uuid for uuid in uuids if uuid not in lent_now)][:count]


def _end_of_stretch(host: Host, uuids: list[str], now: datetime) -> datetime | None:
    within = availability.planning_range(now)
    spans = merge(span for spans in availability.published(host, uuids, within).values() for span in spans)
    end = next((span.end for span in spans if span.end > now.timestamp()), now.timestamp())
    return instant(end) if end < within.end else None
