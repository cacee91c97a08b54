"""Weeks of finished tasks that never really ran.

The real predictor learns from an older set of made-up runs, and then predicts these. Its record of accuracy is
therefore its own.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from django.db import transaction

from gputide.core.history.runs import Run
from gputide.core.reason_codes import Reason
from gputide.core.spans import Span, merge
from gputide.core.units import DAY, MINUTE
from gputide.core.weekly import spell_weekly, weekly_spans
from reservations.demo import jobs
from reservations.messages import TaskMessage
from reservations.models import Event, Gpu, Host, LentTime, PastRun, Reservation, State, Task, Team, User
from reservations.services.accounting import daily_totals
from reservations.services.base import bulk_writes
from reservations.services.base.clock import instant, seconds
from reservations.services.prediction import estimates, serving_model, training

_TRAINING_RUN_COUNT = 900
_TRAINING_PERIOD_SECONDS = 30 * DAY
_RUNS_PER_BATCH = 2000

_FAILING_SHARE = 0.04
# This share of the drawn tasks runs. The GPU stands idle in the time of the others.
_BUSY_SHARE = 0.6
_QUEUED_SECONDS = MINUTE
_GAP_SECONDS = 40
# When a drawn task does not fit into the rest of the lent time, the next one is tried this much later.
_RETRY_SECONDS = 5 * MINUTE
_MEMORY_MIB = 8192
_MEAN_POWER_WATTS = 280

_MESSAGE = TaskMessage.GENERATED_FOR_DEMO()


class GeneratedRun(NamedTuple):
    """A made-up task, with the GPU and the time in which it is said to have run."""

    task: Task
    gpu: Gpu
    span: Span
    has_failed: bool

    @property
    def run_seconds(self) -> float:
        return self.span.end - self.span.start


def generate(hosts: Sequence[Host], users: Sequence[User], period: Span, usual_seconds: float) -> list[GeneratedRun]:
    """Store tasks in the hours in which each host's weekly windows would have lent it. Return them by their ends."""
    rng = random.Random(0)
    _train_on_older_runs(rng, users, _gpu_kinds(hosts), before=period.start, usual_seconds=usual_seconds)

    runs: list[GeneratedRun] = []
    for host in hosts:
        lent_spans = _weekly_lent_spans(host, period)
        gpus = list(host.gpus.all())
        LentTime.objects.bulk_create(
            LentTime(host=host, start=instant(span.start), end=instant(span.end), gpus=len(gpus)) for span in lent_spans
        )
        Host.objects.filter(pk=host.pk).update(created_at=instant(period.start))
        for gpu in gpus:
            for lent_span in lent_spans:
                runs.extend(_fill_lent_span(rng, users, gpu, lent_span, usual_seconds))

    runs.sort(key=lambda run: run.span.end)
    for first in range(0, len(runs), _RUNS_PER_BATCH):
        _store_runs(runs[first : first + _RUNS_PER_BATCH], now=instant(period.end))
    training.train()
    return runs


def _gpu_kinds(hosts: Sequence[Host]) -> list[str]:
    kinds: set[str] = set()
    for host in hosts:
        kinds.update(gpu.kind for gpu in host.gpus.all())
    return sorted(kinds)


def _weekly_lent_spans(host: Host, period: Span) -> Sequence[Span]:
    spans: list[Span] = []
    for window in host.windows.all():
        if window.weekly:
            hours = spell_weekly([window.weekly])
            spans.extend(weekly_spans(hours, window.timezone, period))
    return merge(spans)


def _train_on_older_runs(
    rng: random.Random, users: Sequence[User], gpu_kinds: list[str], *, before: float, usual_seconds: float
) -> None:
    """Add runs that ended before a time to the predictor's history, and train it. They get no tasks in the database."""
    drawn_kinds = [rng.choice(gpu_kinds) for _ in range(_TRAINING_RUN_COUNT)]
    generated_tasks = []
    tasks_with_kinds = []
    for kind in drawn_kinds:
        generated = jobs.generate(rng, rng.choice(users), kind, usual_seconds)
        generated_tasks.append(generated)
        tasks_with_kinds.append((generated.task, kind))
    predictor_jobs = serving_model.jobs(tasks_with_kinds)
    end_times = sorted(before - rng.uniform(0, _TRAINING_PERIOD_SECONDS) for _ in generated_tasks)

    past_runs = []
    for job, (task, run_seconds), ended_at in zip(predictor_jobs, generated_tasks, end_times, strict=True):
        run = Run(job, run_seconds, outcome="completed", submitted_at=ended_at - run_seconds, ended_at=ended_at)
        past_runs.append(PastRun.of(run, user=task.user))
    PastRun.objects.bulk_create(past_runs)
    training.train()


def _fill_lent_span(
    rng: random.Random, users: Sequence[User], gpu: Gpu, lent_span: Span, usual_seconds: float
) -> Iterator[GeneratedRun]:
    """Yield runs that follow each other on one GPU, with idle time between some of them."""
    start = lent_span.start
    while start < lent_span.end:
        task, run_seconds = jobs.generate(rng, rng.choice(users), gpu.kind, usual_seconds)
        has_failed = rng.random() < _FAILING_SHARE
        if has_failed:
            run_seconds *= rng.uniform(0.01, 0.3)  # A task that fails does so early.
        end = start + run_seconds
        if end >= lent_span.end:
            start += _RETRY_SECONDS
            continue
        if rng.random() < _BUSY_SHARE:
            yield GeneratedRun(task, gpu, Span(start, end), has_failed)
        start = end + _GAP_SECONDS


@transaction.atomic
def _store_runs(runs: Sequence[GeneratedRun], now: datetime) -> None:
    """Predict each run, and store the rows that it would have left if it had really been booked and run."""
    tasks_with_kinds = [(run.task, run.gpu.kind) for run in runs]
    predictor_jobs = serving_model.jobs(tasks_with_kinds)
    model, predictions = serving_model.predict(predictor_jobs)
    users = {run.task.user for run in runs}
    team_by_user = {user: user.teams.first() for user in users}

    reservations = []
    past_runs = []
    events = []
    for run, prediction, job in zip(runs, predictions, predictor_jobs, strict=True):
        task = run.task
        estimates_by_kind = estimates.Forecast(task, {run.gpu.kind: prediction}, model).estimates()
        estimates.record(task, estimates_by_kind)
        estimate = estimates_by_kind[run.gpu.kind]
        _mark_task_finished(run, team_by_user[task.user])

        # A task that outlasts its prediction has its reservation lengthened.
        reserved_seconds = max(estimate.reserved_seconds, round(run.run_seconds))
        task.reservation = _build_closed_reservation(run, reserved_seconds)
        reservations.append(task.reservation)

        submitted_at = task.created_at.timestamp()
        history_run = Run(job, run.run_seconds, outcome=task.state, submitted_at=submitted_at, ended_at=run.span.end)
        past_runs.append(PastRun.of(history_run, user=task.user, host=run.gpu.host, prediction=asdict(estimate)))
        events.append(Event(task=task, at=instant(run.span.end), kind="generated", message=_MESSAGE))

    bulk_writes.insert_tasks([run.task for run in runs])
    Reservation.objects.bulk_create(reservations)
    PastRun.objects.bulk_create(past_runs)
    Event.objects.bulk_create(events)
    daily_totals.add(reservations, now)


def _mark_task_finished(run: GeneratedRun, team: Team | None) -> None:
    task = run.task
    task.team = team
    task.attempt = 1
    task.message = _MESSAGE
    if run.has_failed:
        task.state = State.FAILED
        task.reason = Reason.EXIT_CODE
    else:
        task.state = State.COMPLETED
        task.reason = Reason.EXITED
    task.created_at = instant(run.span.start - _QUEUED_SECONDS)
    task.closed_at = instant(run.span.end)
    task.files_deleted_at = task.closed_at


def _build_closed_reservation(run: GeneratedRun, reserved_seconds: int) -> Reservation:
    start = instant(run.span.start)
    stop = start + seconds(reserved_seconds)
    return Reservation(
        task=run.task,
        user=run.task.user,
        team=run.task.team,
        host=run.gpu.host,
        attempt=1,
        gpu_uuids=[run.gpu.uuid],
        gpu_kind=run.gpu.kind,
        gpu_count=1,
        cpus=1,
        memory_mib=_MEMORY_MIB,
        starts_at=start,
        run_seconds=reserved_seconds,
        stop_by=stop,
        kill_by=stop,
        ends_at=stop,
        started_at=start,
        ended_at=instant(run.span.end),
        exit_code=1 if run.has_failed else 0,
        stage=Reservation.Stage.CLOSED,
        charged_gpu_seconds=run.run_seconds,
        watts_sum=_MEAN_POWER_WATTS,
        watts_samples=1,
    )
