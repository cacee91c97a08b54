"""Starting the threads that do the service's background work."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from celery.beat import Scheduler, Service
from django.conf import settings
from django.db import DatabaseError, close_old_connections

from reservations import channels
from reservations.services import pulses
from workers.app import app

logger = logging.getLogger(__name__)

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
    _start(_beat)
    app.Worker(quiet=True, loglevel="WARNING", **_WORKER).start()


def start_beside_web_server() -> None:
    _start(_listen)
    if settings.EMBEDDED:
        _start(_beat)
        _start(app.WorkController(**_WORKER).start)
    else:
        _start(channels.relay_forever)


def _beat() -> None:
    Service(app, scheduler_cls=Scheduler).start()


def _listen() -> None:
    """Tell the sweep that hosts can be heard."""
    while True:
        try:
            close_old_connections()
            pulses.beat(pulses.WEB)
        except DatabaseError as error:
            logger.warning("The database is unreachable: %s", error)
        time.sleep(pulses.PERIOD_SECONDS)


def _start(target: Callable[[], object]) -> None:
    threading.Thread(target=target, daemon=True).start()
