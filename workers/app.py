"""Thin tasks that call services. None takes an argument: rows say what there is to do."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from celery import Celery, Task
from django.conf import settings
from django.db import OperationalError, close_old_connections
from django.utils import timezone

from reservations.services.accounting import telemetry
from reservations.services.base import liveness
from reservations.services.base.errors import is_outage
from reservations.services.hosts import window_suggestions
from reservations.services.notices import outbox
from reservations.services.periodic import before_planning, cleanup, sweep
from reservations.services.planning import demand, passes
from reservations.services.prediction import training

logger = logging.getLogger(__name__)


class DatabaseTask(Task):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        close_old_connections()  # as Django does before a request, so that a restarted database is found again
        try:
            return super().__call__(*args, **kwargs)
        except OperationalError as error:
            if not is_outage(error):
                raise
            logger.warning("The database is unreachable: %s", error)


app: Celery = Celery("gputide", config_source=settings.CELERY, task_cls=DatabaseTask, fixups=[])
app.conf.beat_schedule = {
    name: {"task": f"gputide.{name}", "schedule": seconds, "options": {"expires": seconds * 2}}
    for name, seconds in (
        ("sweep", liveness.PERIOD_SECONDS),
        ("notify", 5),
        ("train", 30),
        ("forecast", 30),
        ("roll_up", 60),
        ("tidy", 3600),
    )
}

# Passes in different processes may overlap safely, but within one they would only repeat each other's work.
_planning, _asked = threading.Lock(), threading.Event()
_LONGEST_REST_SECONDS = 0.2
# A mail server that does not answer must not take the threads that planning needs.
_sending = threading.Lock()


@app.task(name="gputide.plan")
def plan() -> None:
    _asked.set()
    # Whoever holds the lock looks again after releasing it, so giving up here loses nothing.
    while _asked.is_set() and _planning.acquire(blocking=False):
        try:
            _asked.clear()
            began = time.monotonic()
            before_planning.advance()
            if passes.is_due():
                passes.plan()
                _asked.set()
                # In a burst, fewer and larger passes leave the processor to the requests.
                time.sleep(min(time.monotonic() - began, _LONGEST_REST_SECONDS))
        finally:
            _planning.release()


@app.task(name="gputide.sweep")
def run_sweep() -> None:
    sweep.sweep()
    plan()


@app.task(name="gputide.notify")
def notify() -> None:
    if _sending.acquire(blocking=False):
        try:
            outbox.send_due()
        finally:
            _sending.release()


@app.task(name="gputide.roll_up")
def roll_up() -> None:
    telemetry.roll_up(timezone.now())
    window_suggestions.measure_some(timezone.now())


@app.task(name="gputide.forecast")
def forecast() -> None:
    demand.update(timezone.now())


@app.task(name="gputide.tidy")
def run_tidy() -> None:
    cleanup.tidy()


@app.task(name="gputide.train")
def train() -> None:
    if not training.is_due() or not liveness.take(liveness.TRAINING):
        return
    try:
        _train_in_subprocess()
    finally:
        liveness.give_back(liveness.TRAINING)
    if training.is_due():  # runs that finished meanwhile
        train.delay()


def _train_in_subprocess() -> None:
    """A process of its own keeps the boosters' time and memory away from planning and from pages."""
    command = [sys.executable, "-P", "-m", "django", "train_predictor", "--verbosity=0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, 10)
        while process.poll() is None:
            liveness.beat(liveness.TRAINING)
            with suppress(subprocess.TimeoutExpired):
                process.wait(liveness.PERIOD_SECONDS)
    if process.returncode:
        raise RuntimeError(f"Training failed with exit code {process.returncode}. The previous model stays in use.")
