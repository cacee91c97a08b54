"""Copying what a host reports of itself into its row."""

from datetime import datetime

import msgspec

from gputide.core import protocol
from gputide.core.spans import Span
from gputide.core.weekly import weekly_spans
from reservations.messages import HostMessage, Message
from reservations.models import Host
from reservations.services.base import events
from reservations.services.notices import notifying

_DISK_FULL_BELOW_MIB = 1024
# A full disk has to gain plenty of room before it counts as clear. Otherwise one at the mark would send many alerts.
_DISK_CLEAR_FROM_MIB = 2048


def update(locked_host: Host, report: protocol.HostReport, now: datetime) -> bool:
    """Copy the report into the host, and return whether that matters to planning. The caller saves the host."""
    host = locked_host
    facts_before = _planning_facts(host)
    if not host.online and not host.removed_at:
        events.record(host, "online", HostMessage.AGENT_ONLINE())
        host.online = True
    host.seen_at = now
    _update_problem(host, report.problem)
    _update_disk(host, report.disk_free_mib)
    _update_self_test(host, report, now)
    _update_hours(host, report, now)
    _update_offer(host, report)
    _update_pausing(host, report.pausing or protocol.PauseOffer(room_mib=0))
    return facts_before != _planning_facts(host)


def _planning_facts(host: Host) -> tuple[object, ...]:
    return (
        host.online,
        host.total_cpus,
        host.total_memory_mib,
        host.features,
        host.project_offer,
        host.hours,
        host.hours_zone,
        host.kept_datasets,
        host.pause_room_mib,
        host.pause_seconds,
    )


def _update_problem(host: Host, problem: str) -> None:
    if problem and problem != host.problem:
        notifying.alert_owners(host, "problem", Message.from_text(problem))
    host.problem = problem


def _update_disk(host: Host, free_mib: int | None) -> None:
    needed_mib = _DISK_CLEAR_FROM_MIB if host.is_disk_full else _DISK_FULL_BELOW_MIB
    if free_mib is None or free_mib >= needed_mib:
        host.is_disk_full = False
    elif not host.is_disk_full:
        host.is_disk_full = True
        notifying.alert_owners(host, "disk_full", HostMessage.DISK_FULL(free_mib=free_mib))


def _update_self_test(host: Host, report: protocol.HostReport, now: datetime) -> None:
    if report.self_test and report.self_test.number == host.awaited_self_test:
        host.awaited_self_test = None
        host.self_tested_at = now
        host.self_test = msgspec.to_builtins(report.self_test.findings)


def _update_hours(host: Host, report: protocol.HostReport, now: datetime) -> None:
    if report.hours is None:
        host.hours = ""
        host.hours_zone = ""
        return
    if (report.hours.spec, report.hours.zone) == (host.hours, host.hours_zone):
        return  # Even if the system has dropped their zone since, the host must go on getting its orders.
    # This raises an error for hours that cannot be read, so that they are never stored.
    weekly_spans(report.hours.spec, report.hours.zone, Span(now.timestamp(), now.timestamp()))
    host.hours = report.hours.spec
    host.hours_zone = report.hours.zone


def _update_offer(host: Host, report: protocol.HostReport) -> None:
    host.hostname = report.hostname
    host.agent_version = report.agent_version
    host.total_cpus = report.cpus
    host.total_memory_mib = report.memory_mib
    host.isolation = report.isolation
    host.enforced_limits = report.enforced_limits
    host.shared_folders = report.shared_folders
    host.network = report.network
    host.allowed_hosts = report.allowed_hosts
    host.projects = msgspec.to_builtins(report.projects)
    host.sessions = report.sessions
    host.installs = report.installs
    host.takes_manifests = report.takes_manifests
    host.registries = report.registries
    host.checks = report.checks
    host.ends_holds = report.ends_holds
    host.kept_datasets = sorted(upload_id for upload_id, is_whole in report.datasets.items() if is_whole)


def _update_pausing(host: Host, offer: protocol.PauseOffer) -> None:
    if offer.obstacle and offer.obstacle != host.pause_obstacle:
        notifying.alert_owners(host, "problem", HostMessage.CANNOT_PAUSE(cause=Message.from_text(offer.obstacle)))
    host.pause_room_mib = offer.room_mib
    host.pause_seconds = offer.seconds
    host.pause_obstacle = offer.obstacle
