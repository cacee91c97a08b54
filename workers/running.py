"""Starting the threads that do the service's background work."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery.beat import Scheduler, Service
from django.conf import settings
from django.db import DatabaseError, close_old_connections
from django.urls import get_resolver
from django.utils import timezone

from reservations import channels
from reservations.services.base import liveness
from reservations.services.lent_time import fleet_cache
from workers.app import app

logger = logging.getLogger(__name__)

_REREAD_SECONDS = 10
_WORKER: dict[str, Any] = {
    # Threads, because OpenMP hangs in a forked child, and so that killing a worker leaves no children behind.
    "pool": "threads",
    "concurrency": 4,
    "without_heartbeat": True,
    "without_mingle": True,
    "without_gossip": True,
}


def run_worker() -> None:
    """A production worker. Each has its own beat: sweeps may repeat, and a single beat could fail alone."""
    _tune_the_interpreter()
    _start(_beat)
    app.Worker(quiet=True, loglevel="WARNING", **_WORKER).start()


def start_beside_web_server() -> None:
    get_resolver().reverse_dict  # noqa: B018 - it imports every view, which the first request would wait for
    _tune_the_interpreter()
    _start(_keep_the_plan_at_hand)
    _start(_listen)
    if settings.EMBEDDED:
        _start(_beat)
        _start(app.WorkController(**_WORKER).start)
    else:
        _start(channels.relay_forever)


def _tune_the_interpreter() -> None:
    """A full collection walks every module and every host's calendar, and all requests stand still meanwhile."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)  # a request waits this long after each query while another thread computes


def _keep_the_plan_at_hand() -> None:
    """So that a quote after a quiet hour does not begin by reading every host."""
    while True:
        with suppress(DatabaseError):
            close_old_connections()
            fleet_cache.fleet(timezone.now())
        time.sleep(_REREAD_SECONDS)


def _beat() -> None:
    Service(app, scheduler_cls=Scheduler).start()


def _listen() -> None:
    """Tell the sweep that hosts can be heard."""
    while True:
        try:
            close_old_connections()
            liveness.beat(liveness.WEB)
        except DatabaseError as error:
            logger.warning("The database is unreachable: %s", error)
        time.sleep(liveness.PERIOD_SECONDS)


def _start(target: Callable[[], object]) -> None:
    threading.Thread(target=target, daemon=True).start()
