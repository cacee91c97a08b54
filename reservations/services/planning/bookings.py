"""Storing the scheduler's bookings as reservations and claims. The caller holds every lock that is needed."""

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
    """A booking, together with the rows of its task and its host."""

    task: Task
    host: Host
    booking: scheduler.Booking


def book(task: Task, host: Host, booking: scheduler.Booking, now: datetime) -> None:
    """Give one task a place and a promise."""
    store_places(moved=[], booked=[Place(task, host, booking)], now=now)


def book_standby(task: Task, host: Host, booking: scheduler.Booking) -> None:
    """Give a standby task a place, with no promise and no claim."""
    _take_out_of_queue(task)
    reservation = _fill_in_reservation(task, host, booking)
    reservation.save()
    message = Message.join(_describe_booking(host, booking), TaskMessage.ON_STANDBY())
    task_states.move(task, State.SCHEDULED, Reason.BOOKED, message)
    wakeups.host_changed(host, only_bookings=True)


def store_places(moved: Sequence[Place], booked: Sequence[Place], now: datetime) -> None:
    """Store the places of several tasks.

    The `moved` tasks keep their promises. The `booked` tasks get a promise, and must have their estimates already.
    """
    # The borrower of a displaced task with an exact time is told why it has moved, although it keeps that time.
    causes_of_moves = {}
    for task, _, booking in booked:
        _give_promise(task, booking, now)
        if task.displaced and task.timing.start_at:
            causes_of_moves[task] = task.message
        _take_out_of_queue(task)

    places = [*moved, *booked]
    other_hosts, vacated_hosts = _find_changed_hosts(places)
    reservations = [_fill_in_reservation(task, host, booking) for task, host, booking in places]
    save_with_claims(*reservations)
    messages = {task: _describe_booking(host, booking) for task, host, booking in places if not task.pause_id}
    task_states.move_all(messages, State.SCHEDULED, Reason.BOOKED)
    for task, host, booking in places:
        if task.pause_id:
            message = TaskMessage.PAUSED_UNTIL(host=host.name, start=instant(booking.start))
            task_states.move(task, State.SCHEDULED, Reason.PAUSED, message)

    wakeups.host_changed(*other_hosts, only_bookings=True)
    wakeups.host_changed(*vacated_hosts, freed=True, only_bookings=True)
    for task, cause in causes_of_moves.items():
        notifying.tell_borrower(
            task, Notice.Kind.MOVED, NoticeMessage.KEEPS_ITS_TIME(cause=cause, booking=task.message)
        )


def save_with_claims(*reservations: Reservation) -> None:
    """Save reservations, with a claim on each of their GPUs. All old claims go first, so two may change places."""
    new_reservations = [reservation for reservation in reservations if reservation._state.adding]
    old_reservations = [reservation for reservation in reservations if not reservation._state.adding]
    if old_reservations:
        Claim.objects.filter(reservation__in=old_reservations).delete()
        bulk_writes.update(old_reservations)
    bulk_writes.insert(new_reservations)
    bulk_writes.insert(_build_claims(reservations))


def release(reservation: Reservation) -> None:
    """Delete a reservation that was never granted. The caller saves the task."""
    reservation.task.reservation = None
    reservation.delete()
    wakeups.host_changed(reservation.host, freed=True, only_bookings=True)


def displace(reservation: Reservation, reason: Reason, cause: Message) -> None:
    """Take a waiting task's place away. The planner takes such tasks first, and keeps their promises if it can."""
    release(reservation)
    queue_again(reservation.task, reason, cause)


def queue_again(
    task: Task, reason: Reason, cause: Message, *, displaced: bool = True, plan_at: datetime | None = None
) -> None:
    """Hand a task back to the planner, at once or at `plan_at`. A displaced task is planned before the others."""
    task.reservation = None
    task.displaced = displaced
    task.plan_at = plan_at
    task_states.move(task, State.PENDING, Reason.PAUSED if task.pause_id else reason, cause)
    wakeups.wake_planner()


def break_promise(task: Task) -> None:
    """Withdraw the task's promise, if it has one, and record that. The task's message is taken as the cause."""
    if task.promised_start:
        message = TaskMessage.PROMISE_BROKEN(promised_start=task.promised_start, cause=task.message)
        events.record(task, "promise_broken", message)
    task.promised_start = None
    task.promised_stop = None


def unix_account(task: Task, host: Host) -> str:
    """Return the account with which a holder logs in to the host. Any other task has none."""
    return host.accounts.get(user=task.user_id).name if task.is_hold else ""


def set_times(reservation: Reservation, booking: scheduler.Booking) -> None:
    task = reservation.task
    launch_and_run = seconds(scheduler_requests.launch_seconds(task) + booking.run_seconds)
    reservation.starts_at = instant(booking.start)
    reservation.run_seconds = booking.run_seconds
    reservation.stop_by = reservation.starts_at + launch_and_run
    reservation.pause_seconds = booking.pause_seconds
    reservation.pause_mib = booking.pause_mib
    reservation.kill_by = reservation.stop_by + seconds(booking.pause_seconds + task.timing.grace_seconds)
    reservation.ends_at = instant(booking.end)


def _give_promise(task: Task, booking: scheduler.Booking, now: datetime) -> None:
    """Keep the task's promised start if the booking can meet it. Otherwise break that promise, and give a new one."""
    if task.promised_start is None or task.promised_start < instant(booking.start + task.launch_allowance):
        break_promise(task)
        task.promised_start = scheduler_requests.start_to_promise(task, booking, now)
    task.promised_stop = task.promised_start + seconds(booking.run_seconds)


def _take_out_of_queue(task: Task) -> None:
    task.displaced = False
    task.is_parked = False
    task.plan_at = None


def _find_changed_hosts(places: Sequence[Place]) -> tuple[list[Host], list[Host]]:
    """Return the hosts that only get tasks, and the hosts that a task leaves. Each host is in one list, once."""
    other_hosts = {place.host.pk: place.host for place in places}
    vacated_hosts: dict[str, Host] = {}
    for task, new_host, _ in places:
        old = task.reservation
        if old and old.host_id != new_host.pk and old.host_id not in vacated_hosts:
            vacated_hosts[old.host_id] = other_hosts.pop(old.host_id, old.host)
    return list(other_hosts.values()), list(vacated_hosts.values())


def _fill_in_reservation(task: Task, host: Host, booking: scheduler.Booking) -> Reservation:
    """Copy a booking into the task's reservation, which is made if there is none. Nothing is saved."""
    reservation = task.reservation
    if reservation is None:
        reservation = Reservation(
            task=task,
            user_id=task.user_id,
            team_id=task.team_id,
            gpu_share_mib=task.resources.gpu_share_mib,
            is_standby=task.standby,
        )
        if task.pause:
            reservation.token = task.pause.token
        task.reservation = reservation
    elif reservation.host_id != host.pk:
        # On the same host a reservation keeps its token, so that the agent keeps the files that it has fetched.
        reservation.token = new_token()
    reservation.host = host
    reservation.gpu_uuids = list(booking.gpus)
    reservation.gpu_kind = booking.kind
    reservation.gpu_count = allowances.gpu_count(booking)
    reservation.cpus = booking.cpus
    reservation.memory_mib = booking.memory_mib
    reservation.unix_account = unix_account(task, host)
    set_times(reservation, booking)
    return reservation


def _build_claims(reservations: Sequence[Reservation]) -> list[Claim]:
    host_ids = {reservation.host_id for reservation in reservations}
    gpus = Gpu.objects.filter(host__in=host_ids).order_by()
    gpu_ids = {(host_id, uuid): pk for host_id, uuid, pk in gpus.values_list("host", "uuid", "pk")}
    claims = []
    for reservation in reservations:
        for uuid in reservation.gpu_uuids:
            claim = Claim(
                reservation_id=reservation.pk,
                gpu_id=gpu_ids[reservation.host_id, uuid],
                starts_at=reservation.starts_at,
                ends_at=reservation.ends_at,
                is_share=bool(reservation.gpu_share_mib),
            )
            claims.append(claim)
    return claims


def _describe_booking(host: Host, booking: scheduler.Booking) -> Message:
    if booking.share_mib:
        message = TaskMessage.BOOKED_SHARE(host=host.name, share_mib=booking.share_mib, gpu_kind=booking.kind)
    elif booking.gpus:
        message = TaskMessage.BOOKED(host=host.name, gpus=len(booking.gpus), gpu_kind=booking.kind)
    else:
        message = TaskMessage.BOOKED_WITHOUT_GPU(host=host.name, gpu_kind=booking.kind)
    if host.isolation == "none":
        return Message.join(message, TaskMessage.NOT_SANDBOXED())
    if booking.pause_mib:
        return Message.join(message, TaskMessage.BOOKED_IN_PIECES())
    return message
