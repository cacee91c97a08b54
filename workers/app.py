"""The Celery app and its tasks. No task takes an argument, because the database says what there is to do."""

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
from reservations.services.files import input_archives, output_merging
from reservations.services.hosts import window_suggestions, windows
from reservations.services.notices import outbox
from reservations.services.periodic import before_planning, cleanup, sweep
from reservations.services.planning import demand, passes
from reservations.services.prediction import training
from reservations.services.store import collection
from reservations.services.tasks import arrays

logger = logging.getLogger(__name__)

_PERIOD_SECONDS_BY_TASK = {
    "sweep": liveness.PERIOD_SECONDS,
    "notify": 5,
    "train": 30,
    "forecast": 30,
    "roll_up": 60,
    "hash_tars": 60,
    "tidy": 3600,
}
_LONGEST_REST_SECONDS = 0.2
_TRAINING_NICENESS = 10


class DatabaseTask(Task):
    """A task that survives an outage of the database."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        close_old_connections()  # Django does this before each request, so that a restarted database is found again.
        try:
            return super().__call__(*args, **kwargs)
        except OperationalError as error:
            if not is_outage(error):
                raise
            logger.warning("The database is unreachable: %s", error)


app: Celery = Celery("gputide", config_source=settings.CELERY, task_cls=DatabaseTask, fixups=[])
app.conf.beat_schedule = {
    name: {"task": f"gputide.{name}", "schedule": seconds, "options": {"expires": seconds * 2}}
    for name, seconds in _PERIOD_SECONDS_BY_TASK.items()
}

# Planning passes in different processes may overlap safely, but within one they would only repeat each other's work.
_planning_lock = threading.Lock()
_plan_requested = threading.Event()
# Only one thread sends notices, so that a mail server that does not answer cannot take the threads that planning needs.
_sending_lock = threading.Lock()
_finishing_lock = threading.Lock()
_collecting_lock = threading.Lock()
_collection_requested = threading.Event()
# Small folders have a lock of their own, so that they never wait for someone else's large one.
_hashing_lock_by_largeness = {False: threading.Lock(), True: threading.Lock()}


@app.task(name="gputide.plan")
def plan() -> None:
    _plan_requested.set()
    # The thread that has the lock checks for requests again after releasing it, so giving up here loses nothing.
    while _plan_requested.is_set() and _planning_lock.acquire(blocking=False):
        try:
            _plan_requested.clear()
            _plan_once()
        finally:
            _planning_lock.release()


def _plan_once() -> None:
    began_at = time.monotonic()
    before_planning.advance()
    if not passes.is_due():
        return
    has_work_left = passes.plan()
    before_planning.advance()  # Arrays count the parts that have been booked, and release their next ones.
    if _plan_requested.is_set():
        # In a burst, resting makes the passes fewer and larger, which leaves the processor to the requests.
        pass_seconds = time.monotonic() - began_at
        time.sleep(min(pass_seconds, _LONGEST_REST_SECONDS))
    if has_work_left:
        _plan_requested.set()


@app.task(name="gputide.finish_arrays")
def finish_arrays() -> None:
    """This is no part of planning, because gathering a large array's files takes seconds."""
    if _finishing_lock.acquire(blocking=False):
        try:
            arrays.finish_ended()
        finally:
            _finishing_lock.release()


@app.task(name="gputide.hash_tars")
def hash_tars() -> None:
    for is_large, lock in _hashing_lock_by_largeness.items():
        if lock.acquire(blocking=False):
            try:
                input_archives.hash_awaited_folders(large=is_large)
            finally:
                lock.release()


@app.task(name="gputide.sweep")
def run_sweep() -> None:
    sweep.sweep()
    plan()


@app.task(name="gputide.notify")
def notify() -> None:
    if _sending_lock.acquire(blocking=False):
        try:
            outbox.send_due()
        finally:
            _sending_lock.release()


@app.task(name="gputide.roll_up")
def roll_up() -> None:
    telemetry.roll_up(timezone.now())
    window_suggestions.measure_some(timezone.now())
    windows.report_unreadable()
    output_merging.finish_interrupted()
    collection.delete_retired_packs()


@app.task(name="gputide.forecast")
def forecast() -> None:
    demand.update(timezone.now())


@app.task(name="gputide.tidy")
def run_tidy() -> None:
    cleanup.clean_up()


@app.task(name="gputide.collect")
def collect() -> None:
    """Finish deleting the contents of a large folder."""
    _collection_requested.set()
    while _collection_requested.is_set() and _collecting_lock.acquire(blocking=False):
        try:
            _collection_requested.clear()
            cleanup.delete_unused_contents()
        finally:
            _collecting_lock.release()


@app.task(name="gputide.train")
def train() -> None:
    if not training.is_due() or not liveness.try_to_take_part(liveness.TRAINING):
        return
    try:
        _train_in_subprocess()
    finally:
        liveness.give_up_part(liveness.TRAINING)
    if training.is_due():  # More runs have finished meanwhile.
        train.delay()


def _train_in_subprocess() -> None:
    """Train in a separate process of low priority, so that planning and pages do not lose time and memory to it."""
    command = [sys.executable, "-P", "-m", "django", "train_predictor", "--verbosity=0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, _TRAINING_NICENESS)
        while process.poll() is None:
            liveness.renew_pulse(liveness.TRAINING)
            with suppress(subprocess.TimeoutExpired):
                process.wait(liveness.PERIOD_SECONDS)
    if process.returncode:
        raise RuntimeError(f"Training failed with exit code {process.returncode}. The previous model stays in use.")
