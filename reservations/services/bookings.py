"""Writing the scheduler's bookings down as reservations and claims. The caller holds every lock."""

from datetime import datetime

import scheduler
from gputide.core.units import describe_mib
from reservations.models import Claim, Host, Notice, Reservation, State, Task
from reservations.services import allowances, events, notices, states, terms, wakeups
from reservations.services.clock import instant, seconds, spoken


def book(task: Task, host: Host, booking: scheduler.Booking, now: datetime) -> None:
    """Give a task its place and its promise. Its estimates must already be those of this booking."""
    launched = instant(booking.start + task.launch_allowance)
    if task.promised_start is None or task.promised_start < launched:
        break_promise(task)
        task.promised_start = terms.promise(task, booking, now)
    task.promised_stop = task.promised_start + seconds(booking.run_seconds)
    was_displaced, cause = task.displaced, task.message
    task.displaced, task.plan_at = False, None
    move(task, host, booking)
    if was_displaced and task.start_at:
        notices.tell(task, Notice.Kind.MOVED, f"{cause} It keeps its time. {task.message}")


def move(task: Task, host: Host, booking: scheduler.Booking) -> None:
    """Put a task at `booking`, which must keep its promise."""
    claim(_write(task, host, booking))
    states.move(task, State.SCHEDULED, "booked", _booked(host, booking))
    wakeups.host_changed(host)


def claim(reservation: Reservation) -> None:
    """Save a reservation, with a claim on each of its GPUs."""
    reservation.save()
    reservation.claims.all().delete()
    Claim.objects.bulk_create(
        Claim(
            reservation=reservation,
            gpu=gpu,
            starts_at=reservation.starts_at,
            ends_at=reservation.ends_at,
            is_share=bool(reservation.gpu_share_mib),
        )
        for gpu in reservation.host.gpus.filter(uuid__in=reservation.gpu_uuids)
    )


def release(reservation: Reservation) -> None:
    """Drop a reservation that was never granted. The caller saves the task."""
    reservation.task.reservation = None
    reservation.delete()
    wakeups.host_changed(reservation.host, freed=True)


def displace(reservation: Reservation, reason: str, cause: str) -> None:
    """Take a planned reservation's place away. The planner looks for another first, and keeps the promise if it can."""
    release(reservation)
    queue_again(reservation.task, reason, cause)


def queue_again(task: Task, reason: str, cause: str, *, displaced: bool = True) -> None:
    task.reservation, task.displaced, task.plan_at = None, displaced, None
    states.move(task, State.PENDING, reason, cause)
    wakeups.planner()


def break_promise(task: Task) -> None:
    """Withdraw the task's promise, if it has one, on the record. Its message holds the cause."""
    if task.promised_start:
        message = f"The start promised for {spoken(task.promised_start)} cannot be kept. {task.message}"
        events.record(task, "promise_broken", message)
    task.promised_start = task.promised_stop = None


def unix_account(task: Task, host: Host) -> str:
    return host.accounts.get(user=task.user_id).name if task.is_hold else ""


def _write(task: Task, host: Host, booking: scheduler.Booking) -> Reservation:
    # On the same host the reservation keeps its token, so that the agent keeps the files that it has fetched.
    if task.reservation and task.reservation.host_id != host.pk:
        release(task.reservation)
    reservation = task.reservation = task.reservation or Reservation(
        task=task, user_id=task.user_id, team_id=task.team_id, gpu_share_mib=task.gpu_share_mib
    )
    reservation.host, reservation.gpu_uuids, reservation.gpu_kind = host, list(booking.gpus), booking.kind
    reservation.gpu_count, reservation.unix_account = allowances.gpu_count(booking), unix_account(task, host)
    reservation.cpus, reservation.memory_mib = booking.cpus, booking.memory_mib
    reservation.starts_at, reservation.ends_at = instant(booking.start), instant(booking.end)
    reservation.run_seconds = booking.run_seconds
    reservation.stop_by = reservation.starts_at + seconds(terms.launch_seconds(task) + booking.run_seconds)
    reservation.kill_by = reservation.stop_by + seconds(task.grace_seconds)
    return reservation


def _booked(host: Host, booking: scheduler.Booking) -> str:
    unconfined = " Tasks are not sandboxed there." if host.isolation == "none" else ""
    count = f"{len(booking.gpus)} \N{MULTIPLICATION SIGN} " if booking.gpus else ""
    if booking.share_mib:
        count = f"a cooperative share of {describe_mib(booking.share_mib)} of one "
    return f"Booked on {host.name}, with {count}{booking.kind}.{unconfined}"
