"""Accepting a borrower's tasks."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Event, State, Task
from reservations.services.base import bulk_writes, events, locks, wakeups
from reservations.services.base.errors import Conflict, Invalid, Unrunnable, at_position
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests, single_task
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas import quota_rules, storage
from reservations.services.quotas.ledger import QuotaLedger
from reservations.services.states import task_states
from reservations.services.tasks import arrays, pipelines, slurm_variables
from reservations.services.tasks.drafts import Draft

# A task with an exact time is accepted in spite of these. It gets its promise once the obstacle has gone.
_REASONS_TO_PROMISE_LATER = (Reason.BEYOND_HORIZON, Reason.FAIR_SHARE)


def submit(draft: Draft) -> Task:
    """Accept a task, or raise the reason why it is refused."""
    task = draft.task
    _check_that_a_host_could_run(task, fleet_cache.offered_fleet(timezone.now()))
    _check_that_quotas_could_allow(task)
    _check_storage_quotas([draft])
    if _needs_promise_at_once(task):
        _store_and_book(draft)
    else:
        _store_for_the_planner([draft])
    return task


def submit_all(drafts: Sequence[Draft]) -> list[Task]:
    """Accept all of the tasks, or none."""
    fleet = fleet_cache.offered_fleet(timezone.now())
    for position, draft in enumerate(drafts):
        with at_position(position):
            if _needs_promise_at_once(draft.task):
                raise Invalid("start_at", "A task whose start must be promised at once is submitted by itself.")
            _check_that_a_host_could_run(draft.task, fleet)
            _check_that_quotas_could_allow(draft.task)
    _check_storage_quotas(drafts)
    _store_for_the_planner(drafts)
    return [draft.task for draft in drafts]


def _check_that_a_host_could_run(task: Task, fleet: scheduler.Fleet) -> None:
    request = scheduler_requests.request(task, {}, timezone.now())
    if refusal := scheduler.never_fits(request, fleet):
        raise Unrunnable.of(Refusal.from_scheduler(refusal))


def _check_that_quotas_could_allow(task: Task) -> None:
    if refusal := quota_rules.find_permanent_refusal(task):
        raise Unrunnable.of(refusal)


def _check_storage_quotas(drafts: Sequence[Draft]) -> None:
    """A hold stores no files, so a full quota does not stop it."""
    users = {draft.task.user for draft in drafts if not draft.task.is_hold}
    for user in users:
        storage.check(user)


def _needs_promise_at_once(task: Task) -> bool:
    return bool(task.timing.start_at or task.timing.latest_start)


@transaction.atomic
def _store_for_the_planner(drafts: Sequence[Draft]) -> None:
    _store(drafts)
    wakeups.wake_planner_for_submission(drafts[0].task.user_id, task_count=len(drafts))


def _store_and_book(draft: Draft) -> None:
    """Book the task inside the request, because the reply must say whether its start can be promised."""
    fleet = fleet_cache.fleet(timezone.now())
    forecast = estimates.forecast(draft.task, fleet)
    # A round fails only when someone else has booked the place first, so this loop comes to an end.
    while True:
        now = timezone.now()
        outcome = single_task.plan_alone(forecast, fleet, now)
        if isinstance(outcome, Refusal):
            _store_without_promise(draft, outcome, now)
            return
        with locks.host(outcome.host) as host:
            calendar = fleet_cache.load_calendar(host, now)
            request = scheduler_requests.request(draft.task, {}, now)
            if calendar.accepts(outcome, request, now.timestamp()):
                _store_with_estimates(draft, forecast, outcome, now)
                bookings.book(draft.task, host, outcome, now)
                return
            transaction.set_rollback(True)  # This gives the lock back, even inside an outer transaction.
        fleet.put(calendar)


def _store_with_estimates(draft: Draft, forecast: Forecast, booking: scheduler.Booking, now: datetime) -> None:
    task = draft.task
    ledger = QuotaLedger([task], now, lock=True)
    if not ledger.take(booking):
        raise Conflict.of(ledger.excesses[task.pk].refusal())
    _store([draft])
    estimates.record(task, forecast.estimates(booking))


def _store_without_promise(draft: Draft, refusal: Refusal, now: datetime) -> None:
    task = draft.task
    if task.timing.latest_start or refusal.reason not in _REASONS_TO_PROMISE_LATER:
        raise Conflict.of(refusal)
    with transaction.atomic():
        ledger = QuotaLedger([task], now, lock=True)
        if not ledger.take_unplaced(task):
            raise Conflict.of(ledger.excesses[task.pk].refusal())
        _store([draft])
        task_states.move(task, State.PENDING, refusal.reason, refusal.message)


def _store(drafts: Sequence[Draft]) -> None:
    """Insert the tasks with their inputs, dependencies, array parts and first events."""
    tasks = [draft.task for draft in drafts]
    _give_batch_scripts_numeric_ids(tasks)
    inputs = []
    dependencies = []
    for draft in drafts:
        if draft.after:
            pipelines.make_wait(draft.task, draft.after)
        for task_input in draft.inputs:
            task_input.task = draft.task
            inputs.append(task_input)
        for dependency in draft.after:
            dependency.task = draft.task
            dependencies.append(dependency)

    bulk_writes.insert_tasks(tasks)
    bulk_writes.insert(inputs)
    bulk_writes.insert(dependencies)
    for draft in drafts:
        if draft.indices:
            arrays.make_parts(draft.task, draft.indices)
    events.store([_submitted_event(draft) for draft in drafts])


def _give_batch_scripts_numeric_ids(tasks: Sequence[Task]) -> None:
    scripts = [task for task in tasks if task.program.slurm is not None]
    for task, number in zip(scripts, slurm_variables.new_job_numbers(len(scripts)), strict=True):
        task.pk = number


def _submitted_event(draft: Draft) -> Event:
    message = TaskMessage.SUBMITTED()
    if draft.notes:
        message = Message.join(message, Message.from_text(" ".join(draft.notes)))
    return events.build(draft.task, Reason.SUBMITTED, message, draft.task.user)
