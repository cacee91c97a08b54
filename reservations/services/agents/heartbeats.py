"""Answering a host's report with its orders.

A host reports all that it knows, and is told all that it should do. Neither side sends differences, so a message that
is lost or repeated does no harm.
"""

from datetime import datetime

from django.utils import timezone

from gputide.core import protocol
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Host, Reservation
from reservations.services.accounting import metering
from reservations.services.agents import host_facts, orders, unchanged_reports
from reservations.services.attempts import displacement, grants, holds, host_reports, pausing, standby_eviction
from reservations.services.base import bulk_writes, locks, wakeups
from reservations.services.base.errors import skipped_on_failure
from reservations.services.hosts import inventory, reclaims


def heartbeat(unlocked_host: Host, report: protocol.HostReport) -> protocol.Orders:
    """Record a host's report, act on it, and return the host's orders."""
    if same_orders := unchanged_reports.answer(unlocked_host, report):
        return same_orders
    with locks.host(unlocked_host.pk) as host:
        now = timezone.now()
        _catch_up_with_agent(host, report)
        _record_host_and_gpus(host, report, now)
        _record_attempts(host, report, now)
        pausing.give_up_those_gone(host, [attempt.token for attempt in report.attempts])
        _clear_the_way_for_due_tasks(host, now)
        _follow_reclaims(host, report, now)
        holds.report_squatters(host, report)
        new_orders = orders.build(host, report, now)
        unchanged_reports.remember(host, report, new_orders, now)
    return new_orders


def _catch_up_with_agent(host: Host, report: protocol.HostReport) -> None:
    """After a restore from a backup, the agent has obeyed orders that this database never gave. Outnumber them."""
    if report.obeyed_version > host.version:
        host.version = report.obeyed_version
        wakeups.host_changed(host)
        reclaims.await_confirmation_again(host)


def _record_host_and_gpus(host: Host, report: protocol.HostReport, now: datetime) -> None:
    """Save what the host says of itself. If that changes what it offers, move the tasks that no longer fit."""
    host.report_digest = unchanged_reports.digest(report)
    has_host_changed = host_facts.update(host, report, now)
    have_gpus_changed = inventory.update(host, report, now)
    if has_host_changed or have_gpus_changed:
        wakeups.host_changed(host, freed=True)
        displacement.leave_faulty_gpus(host, now)
        displacement.displace_misfits(host, Reason.HOST_CHANGED, TaskMessage.HOST_CHANGED(host=host.name), now)
    else:
        bulk_writes.update([host])


def _record_attempts(host: Host, report: protocol.HostReport, now: datetime) -> None:
    begun_by_token = {attempt.token: attempt for attempt in report.attempts if attempt.started_at or attempt.ended_at}
    if not begun_by_token:
        return
    metering.record_gpu_use(host, report, now)
    for reservation in locks.reservations(host, token__in=begun_by_token):
        attempt = begun_by_token[reservation.token]
        if pausing.is_of_earlier_piece(attempt, reservation):
            continue
        with skipped_on_failure(f"Task {reservation.task_id}"):
            if reservation.stage == Reservation.Stage.PLANNED and attempt.started_at:
                grants.adopt(reservation, attempt.gpu_uuids, now)
            host_reports.record(reservation, attempt)


def _clear_the_way_for_due_tasks(host: Host, now: datetime) -> None:
    """This comes before the orders are written, so a standby task's stop arrives with the booking that causes it."""
    displacement.vacate_busy_gpus(host, now)
    standby_eviction.evict_for_guaranteed_tasks(host, now)


def _follow_reclaims(host: Host, report: protocol.HostReport, now: datetime) -> None:
    reclaims.follow_host(host, report.reclaim, now)
    reclaims.confirm(host, report, now)
