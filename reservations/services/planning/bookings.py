"""Writing the scheduler's bookings down as reservations and claims. The caller holds every lock."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import Message, NoticeMessage, TaskMessage
from reservations.models import Claim, Gpu, Host, Notice, Reservation, State, Task
from reservations.models.reservations import new_token
from reservations.services.base import bulk_writes, events, wakeups
from reservations.services.base.clock import instant, seconds
from reservations.services.notices import notifying
from reservations.services.planning import scheduler_requests
from reservations.services.quotas import allowances
from reservations.services.states import task_states


class Place(NamedTuple):
    task: Task
    host: Host
    booking: scheduler.Booking


def book(task: Task, host: Host, booking: scheduler.Booking, now: datetime) -> None:
    put([], [Place(task, host, booking)], now)


def book_standby(task: Task, host: Host, booking: scheduler.Booking) -> None:
    """It gets no promise and no claim."""
    task.displaced, task.plan_at = False, None
    _write(task, host, booking).save()
    task_states.move(
        task, State.SCHEDULED, Reason.BOOKED, Message.join(_booked(host, booking), TaskMessage.ON_STANDBY())
    )
    wakeups.host_changed(host, only_bookings=True)


def put(moved: Sequence[Place], booked: Sequence[Place], now: datetime) -> None:
    """Those that are moved keep their promises. The others get one, and have the estimates of their bookings."""
    for task, _, booking in booked:
        if task.promised_start is None or task.promised_start < instant(booking.start + task.launch_allowance):
            break_promise(task)
            task.promised_start = scheduler_requests.promise(task, booking, now)
        task.promised_stop = task.promised_start + seconds(booking.run_seconds)
    causes = {task: task.message for task, _, _ in booked if task.displaced and task.timing.start_at}
    for task, _, _ in booked:
        task.displaced, task.plan_at = False, None

    places = [*moved, *booked]
    hosts = {host.pk: host for _, host, _ in places}
    homes = [
        task.reservation.host for task, host, _ in places if task.reservation and task.reservation.host_id != host.pk
    ]
    left = {home.pk: hosts.pop(home.pk, home) for home in set(homes)}
    claim(*(_write(*place) for place in places))
    task_states.move_all(
        {task: _booked(host, booking) for task, host, booking in places}, State.SCHEDULED, Reason.BOOKED
    )
    wakeups.host_changed(*hosts.values(), only_bookings=True)
    wakeups.host_changed(*left.values(), freed=True, only_bookings=True)
    for task, cause in causes.items():
        notifying.tell(task, Notice.Kind.MOVED, NoticeMessage.KEEPS_ITS_TIME(cause=cause, booking=task.message))


def claim(*reservations: Reservation) -> None:
    """Save reservations, with a claim on each of their GPUs. All old claims go first, so two may change places."""
    if old := [row for row in reservations if not row._state.adding]:
        Claim.objects.filter(reservation__in=old).delete()
        bulk_writes.update(old)
    bulk_writes.insert([row for row in reservations if row._state.adding])
    gpus = Gpu.objects.filter(host__in={row.host_id for row in reservations}).order_by()
    ids = {(host_id, uuid): pk for host_id, uuid, pk in gpus.values_list("host", "uuid", "pk")}
    claims = [
        Claim(
            reservation_id=row.pk,
            gpu_id=ids[row.host_id, uuid],
            starts_at=row.starts_at,
            ends_at=row.ends_at,
            is_share=bool(row.gpu_share_mib),
        )
        for row in reservations
        for uuid in row.gpu_uuids
    ]
    bulk_writes.insert(claims)


def release(reservation: Reservation) -> None:
    """Drop a reservation that was never granted. The caller saves the task."""
    reservation.task.reservation = None
    reservation.delete()
    wakeups.host_changed(reservation.host, freed=True, only_bookings=True)


def displace(reservation: Reservation, reason: Reason, cause: Message) -> None:
    """Take a planned reservation's place away. The planner looks for another first, and keeps the promise if it can."""
    release(reservation)
    queue_again(reservation.task, reason, cause)


def queue_again(task: Task, reason: Reason, cause: Message, *, displaced: bool = True) -> None:
    task.reservation, task.displaced, task.plan_at = None, displaced, None
    task_states.move(task, State.PENDING, reason, cause)
    wakeups.planner()


def break_promise(task: Task) -> None:
    """Withdraw the task's promise, if it has one, on the record. Its message holds the cause."""
    if task.promised_start:
        message = TaskMessage.PROMISE_BROKEN(promised_start=task.promised_start, cause=task.message)
        events.record(task, "promise_broken", message)
    task.promised_start = task.promised_stop = None


def unix_account(task: Task, host: Host) -> str:
    return host.accounts.get(user=task.user_id).name if task.is_hold else ""


def _write(task: Task, host: Host, booking: scheduler.Booking) -> Reservation:
    # On the same host the reservation keeps its token, so that the agent keeps the files that it has fetched.
    if task.reservation and task.reservation.host_id != host.pk:
        task.reservation.token = new_token()
    reservation = task.reservation = task.reservation or Reservation(
        task=task,
        user_id=task.user_id,
        team_id=task.team_id,
        gpu_share_mib=task.resources.gpu_share_mib,
        is_standby=task.standby,
    )
    reservation.host, reservation.gpu_uuids, reservation.gpu_kind = host, list(booking.gpus), booking.kind
    reservation.gpu_count, reservation.unix_account = allowances.gpu_count(booking), unix_account(task, host)
    reservation.cpus, reservation.memory_mib = booking.cpus, booking.memory_mib
    set_times(reservation, booking)
    return reservation


def set_times(reservation: Reservation, booking: scheduler.Booking) -> None:
    task = reservation.task
    reservation.starts_at, reservation.ends_at = instant(booking.start), instant(booking.end)
    reservation.run_seconds = booking.run_seconds
    reservation.stop_by = reservation.starts_at + seconds(scheduler_requests.launch_seconds(task) + booking.run_seconds)
    reservation.kill_by = reservation.stop_by + seconds(task.timing.grace_seconds)


def _booked(host: Host, booking: scheduler.Booking) -> Message:
    if booking.share_mib:
        message = TaskMessage.BOOKED_SHARE(host=host.name, share_mib=booking.share_mib, gpu_kind=booking.kind)
    elif booking.gpus:
        message = TaskMessage.BOOKED(host=host.name, gpus=len(booking.gpus), gpu_kind=booking.kind)
    else:
        message = TaskMessage.BOOKED_WITHOUT_GPU(host=host.name, gpu_kind=booking.kind)
    if host.isolation == "none":
        return Message.join(message, TaskMessage.NOT_SANDBOXED())
    return message
