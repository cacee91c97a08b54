"""A host reports all that it knows, and is told all that it should do. Neither side sends differences."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q, prefetch_related_objects
from django.utils import timezone

from gputide.core import protocol
from gputide.core.spans import Span
from gputide.core.weekly import weekly_spans
from reservations.models import Host, Reservation
from reservations.services import attempts, capacity, events, grants, inventory, locks, notices, reclaims, wakeups
from reservations.services.errors import contained

_FETCH_AHEAD = timedelta(hours=1)
_MAX_FETCHED_AHEAD = 32
_FULL_BELOW_MIB = 1024


def heartbeat(host_id: str, report: protocol.HostReport) -> protocol.Orders:
    with locks.host(host_id) as host:
        now = timezone.now()
        host_changed = _update_host(host, report, now)
        if inventory.update(host, report, now) or host_changed:
            wakeups.host_changed(host, freed=True)
            capacity.leave_faulty_gpus(host, now)
            capacity.displace_misfits(host, "host_changed", f"{host.name} no longer has what the task needs.", now)
        else:
            host.save()
        reported = {attempt.token: attempt for attempt in report.attempts}
        for reservation in locks.reservations(host, token__in=reported):
            with contained(f"Task {reservation.task_id}"):
                attempts.observe(reservation, reported[reservation.token])
        capacity.vacate_busy_gpus(host, now)
        reclaims.follow_host(host, report.reclaim, now)
        reclaims.confirm(host, report, now)
        return _orders(host, now)


def _update_host(host: Host, report: protocol.HostReport, now: datetime) -> bool:
    """Return whether anything that planning goes by has changed."""
    before = _planning_facts(host)
    if not host.online:
        events.record(host, "online", "Online.")
    if report.problem and report.problem != host.problem:
        notices.alert(host, "problem", report.problem)
    _watch_disk(host, report.disk_free_mib)
    host.online, host.seen_at = True, now
    host.total_cpus, host.total_memory_mib, host.network = report.cpus, report.memory_mib, report.network
    host.agent_version, host.isolation = report.agent_version, report.isolation
    host.enforced_limits, host.shared_folders = report.enforced_limits, report.shared_folders
    if report.hours:
        weekly_spans(report.hours.spec, report.hours.zone, Span(now.timestamp(), now.timestamp()))  # refuses bad ones
    host.hours, host.hours_zone = (report.hours.spec, report.hours.zone) if report.hours else ("", "")
    host.registries, host.checks = report.registries, report.checks
    host.problem, host.installs = report.problem, report.installs
    return before != _planning_facts(host)


def _watch_disk(host: Host, free_mib: int | None) -> None:
    """It has to be well clear again before another alert, or a disk at the mark would send many."""
    is_full = free_mib is not None and free_mib < _FULL_BELOW_MIB * (2 if host.is_disk_full else 1)
    if is_full and not host.is_disk_full:
        notices.alert(host, "disk_full", f"The disk with the agent's state folder has only {free_mib:,} MiB left.")
    host.is_disk_full = is_full


def _planning_facts(host: Host) -> tuple[object, ...]:
    return host.online, host.total_cpus, host.total_memory_mib, host.features, host.hours, host.hours_zone


def _orders(host: Host, now: datetime) -> protocol.Orders:
    # A task with something to install is sent at once, so that a mistake in it shows now and not when it is due.
    needs_preparing = Q(task__install=True) | ~Q(task__setup="") | ~Q(task__image="") | ~Q(task__hub_models=[])
    near = locks.reservations(host, Q(starts_at__lte=now + _FETCH_AHEAD) | needs_preparing)
    planned = [reservation for reservation in near if reservation.stage == Reservation.Stage.PLANNED]
    due = sum(reservation.starts_at <= now for reservation in planned)
    listed = [row for row in near if row.stage != Reservation.Stage.PLANNED] + planned[: due + _MAX_FETCHED_AHEAD]
    prefetch_related_objects([reservation.task for reservation in listed], "inputs__upload")
    return protocol.Orders(
        version=host.version,
        server_time=timezone.now().timestamp(),
        heartbeat_seconds=settings.HEARTBEAT_SECONDS,
        assignments=[_assignment(reservation) for reservation in listed],
        confirm=host.reclaims.filter(confirmed_at=None).exists(),
    )


def _assignment(reservation: Reservation) -> protocol.Assignment:
    task = reservation.task
    attempt = reservation.attempt or task.attempt + 1
    has_time_to_warn = task.allowed_seconds > task.warning_seconds
    return protocol.Assignment(
        token=reservation.token,
        task_id=task.pk,
        attempt=attempt,
        start=reservation.starts_at.timestamp(),
        gpu_uuids=reservation.gpu_uuids,
        cpus=reservation.cpus,
        memory_mib=reservation.memory_mib,
        command=[*task.command, *(task.resume_args if attempt > 1 else ())],
        env=task.env,
        network=task.network,
        inputs=[
            protocol.Input(item.upload_id, item.path, item.unpack, item.upload.sha256) for item in task.inputs.all()
        ],
        grant=grants.describe(reservation),
        user_id=str(task.user_id),
        install=task.install,
        requirements=task.requirements,
        hub_models=task.hub_models,
        setup=task.setup,
        image=task.image,
        gpu_share_mib=reservation.gpu_share_mib,
        signal=task.signal_name if has_time_to_warn else "",
        signal_lead_seconds=task.warning_seconds,
        snapshot_seconds=settings.SNAPSHOT_SECONDS if task.resumable else None,
    )
