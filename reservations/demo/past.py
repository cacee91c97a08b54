"""Weeks of tasks that never ran. The real predictor learns from older ones, and is tried on these."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from django.db import transaction

from gputide.core.history.runs import Run
from gputide.core.reason_codes import Reason
from gputide.core.spans import Span, merge
from gputide.core.units import DAY
from gputide.core.weekly import spell_weekly, weekly_spans
from reservations.demo import jobs
from reservations.messages import TaskMessage
from reservations.models import Event, Gpu, Host, LentTime, PastRun, Reservation, State, Task, User
from reservations.services.accounting import daily_totals
from reservations.services.base import bulk_writes
from reservations.services.base.clock import instant, seconds
from reservations.services.prediction import estimates, serving_model, training

_TRAINING_RUNS, _BATCH = 900, 2000
_FAILING, _CROWDED = 0.04, 0.6
_MESSAGE = TaskMessage.GENERATED_FOR_DEMO()


class Use(NamedTuple):
    task: Task
    gpu: Gpu
    span: Span
    has_failed: bool


def make_up(hosts: Sequence[Host], users: Sequence[User], within: Span, usual_seconds: float) -> list[Use]:
    """In the hours in which each host's weekly windows would have lent it."""
    rng = random.Random(0)
    _teach(rng, users, sorted({gpu.kind for host in hosts for gpu in host.gpus.all()}), within.start, usual_seconds)
    uses: list[Use] = []
    for host in hosts:
        lent = merge(
            span
            for window in host.windows.all()
            if window.weekly
            for span in weekly_spans(spell_weekly([window.weekly]), window.timezone, within)
        )
        gpus = list(host.gpus.all())
        LentTime.objects.bulk_create(
            LentTime(host=host, start=instant(a), end=instant(b), gpus=len(gpus)) for a, b in lent
        )
        Host.objects.filter(pk=host.pk).update(created_at=instant(within.start))
        uses += [use for gpu in gpus for span in lent for use in _fill(rng, users, gpu, span, usual_seconds)]
    uses.sort(key=lambda use: use.span.end)
    for first in range(0, len(uses), _BATCH):
        _store(uses[first : first + _BATCH], instant(within.end))
    training.train()
    return uses


def _teach(rng: random.Random, users: Sequence[User], kinds: list[str], before: float, usual_seconds: float) -> None:
    chosen = [rng.choice(kinds) for _ in range(_TRAINING_RUNS)]
    made = [jobs.make_up(rng, rng.choice(users), kind, usual_seconds) for kind in chosen]
    described = serving_model.jobs([(task, kind) for (task, _), kind in zip(made, chosen, strict=True)])
    ends = sorted(before - rng.uniform(0, 30 * DAY) for _ in made)
    PastRun.objects.bulk_create(
        PastRun.of(Run(job, took, "completed", end - took, end), user=task.user)
        for job, (task, took), end in zip(described, made, ends, strict=True)
    )
    training.train()


def _fill(rng: random.Random, users: Sequence[User], gpu: Gpu, lent: Span, usual_seconds: float) -> Iterator[Use]:
    start = lent.start
    while start < lent.end:
        task, took = jobs.make_up(rng, rng.choice(users), gpu.kind, usual_seconds)
        has_failed = rng.random() < _FAILING
        end = start + (took * rng.uniform(0.01, 0.3) if has_failed else took)
        if end < lent.end and rng.random() < _CROWDED:
            yield Use(task, gpu, Span(start, end), has_failed)
        start = end + 40 if end < lent.end else start + 300


@transaction.atomic
def _store(uses: Sequence[Use], now: datetime) -> None:
    pairs = [(use.task, use.gpu.kind) for use in uses]
    model, predicted = serving_model.predict(pairs)
    teams = {user: user.teams.first() for user in {use.task.user for use in uses}}
    attempts, runs = [], []
    for use, prediction, job in zip(uses, predicted, serving_model.jobs(pairs), strict=True):
        task, took = use.task, use.span.end - use.span.start
        booked = estimates.Forecast(task, {use.gpu.kind: prediction}, model).estimates()
        estimates.record(task, booked)
        task.team, task.attempt, task.message = teams[task.user], 1, _MESSAGE
        task.state, task.reason = (
            (State.FAILED, Reason.EXIT_CODE) if use.has_failed else (State.COMPLETED, Reason.EXITED)
        )
        task.created_at, task.closed_at = instant(use.span.start - 60), instant(use.span.end)
        task.files_deleted_at = task.closed_at
        task.reservation = _attempt(use, max(booked[use.gpu.kind].reserved_seconds, round(took)))
        attempts.append(task.reservation)
        run = Run(job, took, task.state, task.created_at.timestamp(), use.span.end)
        runs.append(PastRun.of(run, user=task.user, host=use.gpu.host, prediction=asdict(booked[use.gpu.kind])))
    bulk_writes.insert_tasks([use.task for use in uses])
    Reservation.objects.bulk_create(attempts)
    PastRun.objects.bulk_create(runs)
    Event.objects.bulk_create(
        Event(task=u.task, at=instant(u.span.end), kind="generated", message=_MESSAGE) for u in uses
    )
    daily_totals.add(attempts, now)


def _attempt(use: Use, run_seconds: int) -> Reservation:
    task, gpu, start = use.task, use.gpu, instant(use.span.start)
    stop = start + seconds(run_seconds)
    return Reservation(
        task=task,
        user=task.user,
        team=task.team,
        host=gpu.host,
        attempt=1,
        gpu_uuids=[gpu.uuid],
        gpu_kind=gpu.kind,
        gpu_count=1,
        cpus=1,
        memory_mib=8192,
        starts_at=start,
        run_seconds=run_seconds,
        stop_by=stop,
        kill_by=stop,
        ends_at=stop,
        started_at=start,
        ended_at=instant(use.span.end),
        exit_code=int(use.has_failed),
        stage=Reservation.Stage.CLOSED,
        charged_gpu_seconds=use.span.end - use.span.start,
        watts_sum=280,
        watts_samples=1,
    )
