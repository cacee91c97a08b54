"""A host reports all that it knows, and is told all that it should do. Neither side sends differences."""

from datetime import datetime

import msgspec
from django.utils import timezone

from gputide.core import protocol
from gputide.core.spans import Span
from gputide.core.weekly import weekly_spans
from reservations.models import Host
from reservations.services.accounting import metering
from reservations.services.agents import orders, unchanged_reports
from reservations.services.attempts import displacement, holds, host_reports, standby_eviction
from reservations.services.base import bulk_writes, events, locks, wakeups
from reservations.services.base.errors import contained
from reservations.services.hosts import inventory, reclaims
from reservations.services.notices import notifying

_FULL_BELOW_MIB = 1024


def heartbeat(seen: Host, report: protocol.HostReport) -> protocol.Orders:
    if as_before := unchanged_reports.answer(seen, report):
        return as_before
    with locks.host(seen.pk) as host:
        now, host.report_digest = timezone.now(), unchanged_reports.digest(report)
        host_changed = _update_host(host, report, now)
        if inventory.update(host, report, now) or host_changed:
            wakeups.host_changed(host, freed=True)
            displacement.leave_faulty_gpus(host, now)
            displacement.displace_misfits(host, "host_changed", f"{host.name} no longer has what the task needs.", now)
        else:
            bulk_writes.update([host])
        if begun := {attempt.token: attempt for attempt in report.attempts if attempt.started_at or attempt.ended_at}:
            metering.meter(host, report, now)
            for reservation in locks.reservations(host, token__in=begun):
                with contained(f"Task {reservation.task_id}"):
                    host_reports.observe(reservation, begun[reservation.token])
        displacement.vacate_busy_gpus(host, now)
        standby_eviction.make_way(host, now)  # in the same orders as the booking that it makes way for
        reclaims.follow_host(host, report.reclaim, now)
        reclaims.confirm(host, report, now)
        if any(gpu.processes for gpu in report.gpus):
            holds.report_squatters(host, report)
        given = orders.of(host, report, now)
        unchanged_reports.remember(host, report, given, now)
    return given


def _update_host(host: Host, report: protocol.HostReport, now: datetime) -> bool:
    """Return whether anything that planning goes by has changed."""
    before = _planning_facts(host)
    if not host.online:
        events.record(host, "online", "Online.")
    if report.problem and report.problem != host.problem:
        notifying.alert(host, "problem", report.problem)
    _watch_disk(host, report.disk_free_mib)
    if report.self_test and report.self_test.number == host.awaited_self_test:
        host.awaited_self_test, host.self_tested_at = None, now
        host.self_test = msgspec.to_builtins(report.self_test.findings)
    host.online, host.seen_at = True, now
    host.total_cpus, host.total_memory_mib, host.network = report.cpus, report.memory_mib, report.network
    host.agent_version, host.isolation = report.agent_version, report.isolation
    host.enforced_limits, host.shared_folders = report.enforced_limits, report.shared_folders
    if report.hours:
        weekly_spans(report.hours.spec, report.hours.zone, Span(now.timestamp(), now.timestamp()))  # refuses bad ones
    host.hours, host.hours_zone = (report.hours.spec, report.hours.zone) if report.hours else ("", "")
    host.hostname, host.ends_holds = report.hostname, report.ends_holds
    host.kept_datasets = sorted(upload_id for upload_id, is_whole in report.datasets.items() if is_whole)
    host.registries, host.checks = report.registries, report.checks
    host.problem, host.installs = report.problem, report.installs
    return before != _planning_facts(host)


def _watch_disk(host: Host, free_mib: int | None) -> None:
    """It has to be well clear again before another alert, or a disk at the mark would send many."""
    is_full = free_mib is not None and free_mib < _FULL_BELOW_MIB * (2 if host.is_disk_full else 1)
    if is_full and not host.is_disk_full:
        notifying.alert(host, "disk_full", f"The disk with the agent's state folder has only {free_mib:,} MiB left.")
    host.is_disk_full = is_full


def _planning_facts(host: Host) -> tuple[object, ...]:
    offer = host.total_cpus, host.total_memory_mib, host.features, host.hours, host.hours_zone
    return host.online, offer, host.kept_datasets
