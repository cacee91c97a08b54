"""Owners taking lent GPUs back early."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from django.utils import timezone

import scheduler
from gputide.core.protocol import HostReport, LocalReclaim
from gputide.core.reason_codes import Reason
from gputide.core.spans import merge, reach
from gputide.core.units import counted
from reservations.messages import HostMessage
from reservations.models import Host, Reclaim, Reservation, Task, User
from reservations.services.attempts import called_off_stops, causes, displacement, holds
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import instant, seconds
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.hosts import registration
from reservations.services.lent_time import availability, host_losses

DEFAULT_NOTICE_SECONDS = 300
# Stopping a standby task costs more than taking an idle GPU, and less than stopping any guaranteed task.
_COST_OF_STOPPING_STANDBY = 0.001
_MODE_WORDS: dict[str, str] = {
    Reclaim.Mode.DRAIN: "letting tasks finish",
    Reclaim.Mode.NOTICE: "with notice",
    Reclaim.Mode.NOW: "at once",
}


class PreviewOutdated(Conflict):
    def __init__(self) -> None:
        super().__init__("preview_outdated", "Nothing was taken back, because a task has started since the preview.")


@dataclass(frozen=True)
class Effect:
    """A reclaim, with the tasks that run on its GPUs and the tasks that lose their bookings."""

    reclaim: Reclaim
    running: list[Task]
    displaced: list[Task]

    @property
    def affected(self) -> list[Task]:
        return self.running + self.displaced


def reclaim(
    actor: User,
    unlocked_host: Host,
    mode: str,
    *,
    notice_seconds: int = DEFAULT_NOTICE_SECONDS,
    gpu_uuids: list[str] | None = None,
    gpu_count: int | None = None,
    until: datetime | None = None,
    seen_running: Collection[str] | None = None,
    dry_run: bool = False,
) -> Effect:
    """Take GPUs back. Without `until`, they stay with the owner to the end of the current or coming lent stretch.

    `seen_running` has the ids of the running tasks that the owner was shown. If any other would be stopped, refuse.
    """
    registration.authorise(actor, unlocked_host)
    registration.check_gpus(unlocked_host, gpu_uuids)
    if gpu_uuids and gpu_count:
        raise Invalid("gpu_count", "Give gpu_uuids or gpu_count, not both.")
    with displacement.lock_host_for_change(unlocked_host.pk, dry_run=dry_run) as host:
        now = timezone.now()
        if until and until <= now:
            raise Invalid("until", "That time has passed.")
        granted = locks.reservations(host, stage=Reservation.Stage.GRANTED)
        uuids = gpu_uuids or _choose_gpus(host, granted, gpu_count, now)
        running = _affected_reservations(host, granted, uuids, now)
        if mode != Reclaim.Mode.DRAIN:
            if seen_running is not None and any(reservation.task_id not in seen_running for reservation in running):
                raise PreviewOutdated
            host_losses.record(host, now)
            for reservation in running:
                _stop(reservation, mode, notice_seconds, now)
        wakeups.host_changed(host)
        new_reclaim = host.reclaims.create(
            created_at=now,
            mode=mode,
            gpu_uuids=uuids,
            until=until or _end_of_stretch(host, uuids, now),
            free_by=now,
            host_version=host.version,
        )
        events.record(host, "reclaimed", HostMessage.RECLAIMED(gpus=len(uuids), mode=_MODE_WORDS[mode]), actor)
        running_tasks = [reservation.task for reservation in running]
        displaced_tasks = _enforce(host, new_reclaim, now)
        return Effect(new_reclaim, running=running_tasks, displaced=displaced_tasks)


def undo(actor: User, unlocked_host: Host) -> list[Task]:
    """End the reclaims in force, so that the host lends by its windows again.

    Tasks that were given notice go on. Return those for which that comes too late, and which are still stopped.
    """
    registration.authorise(actor, unlocked_host)
    with locks.host(unlocked_host.pk) as host:
        ended_count = host.reclaims.in_force().filter(local_id="").update(until=timezone.now())
        if not ended_count:
            if host.reclaims.in_force().exists():
                raise Conflict(
                    "reclaimed_locally", "It was taken back on the host. Run `gputide agent reclaim --undo` there."
                )
            raise Conflict("not_reclaimed", f"No reclaim is in force on {host.name}.")
        events.record(host, "reclaim_undone", HostMessage.RECLAIM_UNDONE(), actor)
        wakeups.host_changed(host, freed=True)
        called_off_stops.call_off_where_lent_again(host, timezone.now())
        stopping = locks.reservations(host, stage=Reservation.Stage.GRANTED, stop_reason=Reason.RECLAIMED)
        return [reservation.task for reservation in stopping]


def follow_host(locked_host: Host, local: LocalReclaim | None, now: datetime) -> None:
    """Mirror a reclaim that was made or undone on the host itself. The host has dealt with its running tasks."""
    local_id = local.id if local else ""
    no_longer_reported = locked_host.reclaims.in_force().exclude(local_id__in=["", local_id])
    ended_count = no_longer_reported.update(until=now)
    if ended_count:
        wakeups.host_changed(locked_host, freed=True)
    if local is None or locked_host.reclaims.filter(local_id=local_id).exists():
        return
    new_reclaim = locked_host.reclaims.create(
        created_at=now,
        local_id=local_id,
        mode=local.mode if local.mode in Reclaim.Mode.values else Reclaim.Mode.NOW,
        gpu_uuids=[gpu.uuid for gpu in locked_host.gpus.all()],
        until=instant(local.until) if local.until else None,
        free_by=now,
        host_version=0,
    )
    if local.mode != Reclaim.Mode.DRAIN:
        host_losses.record(locked_host, now)
    wakeups.host_changed(locked_host)
    events.record(locked_host, "reclaimed", HostMessage.RECLAIMED_ON_HOST(mode=_MODE_WORDS[new_reclaim.mode]))
    _enforce(locked_host, new_reclaim, now)


def confirm(locked_host: Host, report: HostReport, now: datetime) -> None:
    """Mark the reclaims that the host has heard of as confirmed, and as freed once nothing is left on their GPUs."""
    unfreed = list(locked_host.reclaims.filter(freed_at=None, host_version__lte=report.obeyed_version))
    if not unfreed:
        return
    first_made_at = min(unfreed_reclaim.created_at for unfreed_reclaim in unfreed)
    occupied_uuids = _occupied_gpu_uuids(locked_host, report, since=first_made_at)
    for unfreed_reclaim in unfreed:
        unfreed_reclaim.confirmed_at = unfreed_reclaim.confirmed_at or now
        if occupied_uuids.isdisjoint(unfreed_reclaim.gpu_uuids):
            unfreed_reclaim.freed_at = now
        unfreed_reclaim.save()
    if any(unfreed_reclaim.freed_at for unfreed_reclaim in unfreed):
        events.record(locked_host, "reclaim_confirmed", HostMessage.RECLAIM_CONFIRMED())


def await_confirmation_again(locked_host: Host) -> None:
    """Let only the host's present orders confirm its open reclaims. Orders from before a restore lacked them."""
    locked_host.reclaims.filter(freed_at=None, local_id="").update(host_version=locked_host.version)


def _occupied_gpu_uuids(locked_host: Host, report: HostReport, since: datetime) -> set[str]:
    """Return the GPUs that borrowers may still be on. The host's report counts, not only what it was granted."""
    occupied = {gpu.uuid for gpu in report.gpus if gpu.settling}
    for attempt in report.attempts:
        if attempt.ended_at is None:
            occupied.update(attempt.gpu_uuids)
    for reservation in locks.reservations(locked_host, stage=Reservation.Stage.GRANTED):
        occupied.update(reservation.gpu_uuids)
    occupied.update(holds.overstayed(locked_host, report, since=since))
    return occupied


def _stop(reservation: Reservation, mode: str, notice_seconds: int, now: datetime) -> None:
    if mode == Reclaim.Mode.NOTICE:
        stop_by = now + seconds(notice_seconds)
        kill_by = stop_by + seconds(reservation.task.timing.grace_seconds)
    else:
        stop_by = now
        kill_by = now
    displacement.stop(reservation, stop_by, kill_by, Reason.RECLAIMED)


def _enforce(host: Host, new_reclaim: Reclaim, now: datetime) -> list[Task]:
    """Displace the tasks that no longer fit, and return them. Only after that is it known when the GPUs are free."""
    cause = causes.explain(Reason.RECLAIMED, host)
    displaced_tasks = displacement.displace_misfits(host, Reason.RECLAIMED, cause, now)
    granted = locks.reservations(host, stage=Reservation.Stage.GRANTED)
    affected = _affected_reservations(host, granted, new_reclaim.gpu_uuids, now)
    kill_times = [reservation.kill_by for reservation in affected]
    new_reclaim.free_by = max([now, *kill_times])
    new_reclaim.save()
    return displaced_tasks


def _affected_reservations(
    host: Host, reservations: Sequence[Reservation], uuids: Sequence[str], now: datetime
) -> list[Reservation]:
    """Return the reservations that are on any of these GPUs, and those with no GPU.

    A task that has only CPUs is spared if the host goes on lending other GPUs for as long as it is booked.
    """

    def is_affected(reservation: Reservation) -> bool:
        if reservation.gpu_uuids:
            return not set(reservation.gpu_uuids).isdisjoint(uuids)
        if not reservation.task.is_cpu_task:
            return True
        other_uuids = [gpu.uuid for gpu in host.gpus.all() if gpu.uuid not in uuids]
        still_lent = availability.available(host, other_uuids, availability.planning_range(now))
        return availability.lent_until(reservation, still_lent, now) < reservation.ends_at.timestamp()

    return list(filter(is_affected, reservations))


def _choose_gpus(host: Host, granted: Sequence[Reservation], count: int | None, now: datetime) -> list[str]:
    """Return all of the host's GPUs, or the `count` lent ones whose return loses the least work.

    If fewer than `count` are lent now, GPUs that are not lent make up the number.
    """
    uuids = [gpu.uuid for gpu in host.gpus.all()]
    if not uuids:
        raise Conflict("no_gpus", f"{host.name} has not reported any GPU.")
    if count is None:
        return uuids
    if count > len(uuids):
        raise Invalid("gpu_count", f"{host.name} has only {counted(len(uuids), 'GPU')}.")
    lent_time = availability.available(host, uuids, availability.planning_range(now))
    lent_now = [uuid for uuid in uuids if reach(lent_time[uuid], now.timestamp()) > now.timestamp()]
    not_lent_now = [uuid for uuid in uuids if uuid not in lent_now]

    # Among GPUs that lose equally little work, those with the fewest bookings displace the fewest tasks.
    booking_counts: Counter[str] = Counter()
    for reservation in locks.reservations(host, stage=Reservation.Stage.PLANNED, is_standby=False):
        booking_counts.update(reservation.gpu_uuids)
    least_booked_first = sorted(lent_now, key=lambda uuid: booking_counts[uuid])

    costs = [(reservation.gpu_uuids, _cost_of_stopping(reservation, now)) for reservation in granted]
    cheapest = scheduler.cheapest_gpus(count, least_booked_first, costs)
    return [*cheapest, *not_lent_now][:count]


def _cost_of_stopping(reservation: Reservation, now: datetime) -> float:
    """Return the GPU-seconds of work that would be lost. A guaranteed task costs at least 1, even with all saved."""
    if reservation.is_standby:
        return _COST_OF_STOPPING_STANDBY
    return 1 + reservation.unsaved_seconds(now) * len(reservation.gpu_uuids)


def _end_of_stretch(host: Host, uuids: list[str], now: datetime) -> datetime | None:
    """Return the end of the current or coming stretch, `now` if there is none, or None if no end is in sight."""
    within = availability.planning_range(now)
    spans_by_gpu = availability.published(host, uuids, within)
    stretches = merge(chain.from_iterable(spans_by_gpu.values()))
    coming_ends = [stretch.end for stretch in stretches if stretch.end > now.timestamp()]
    end = min(coming_ends, default=now.timestamp())
    return instant(end) if end < within.end else None
