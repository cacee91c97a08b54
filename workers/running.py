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

_FLEET_REFRESH_SECONDS = 10
_WORKER_OPTIONS: dict[str, Any] = {
    # OpenMP hangs in a forked child, and killing a worker that uses threads leaves no child processes behind.
    "pool": "threads",
    "concurrency": 4,
    "without_heartbeat": True,
    "without_mingle": True,
    "without_gossip": True,
}


def run_worker() -> None:
    """Run a production worker.

    Each worker has its own Celery beat. Periodic work may safely run twice, and a single beat would be a single point
    of failure.
    """
    _tune_interpreter()
    _start_thread(_run_beat)
    app.Worker(quiet=True, loglevel="WARNING", **_WORKER_OPTIONS).start()


def start_beside_web_server() -> None:
    """Start the web server's background threads. These include a worker if the broker is embedded."""
    # This imports every view, which the first request would otherwise wait for.
    get_resolver().reverse_dict  # noqa: B018
    _tune_interpreter()
    _start_thread(_keep_fleet_cached)
    _start_thread(_report_web_server_alive)
    if settings.EMBEDDED:
        _start_thread(_run_beat)
        _start_thread(app.WorkController(**_WORKER_OPTIONS).start)
    else:
        _start_thread(channels.relay_forever)


def _tune_interpreter() -> None:
    """Keep garbage collection and busy threads from delaying requests."""
    # A full collection walks every module and every host's calendar, and all requests stand still meanwhile.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # While another thread computes, a request waits for this many seconds after each of its queries.
    sys.setswitchinterval(0.001)


def _keep_fleet_cached() -> None:
    """Keep the cache of the fleet fresh, so that a quote after a quiet hour does not begin by reading every host."""
    while True:
        with suppress(DatabaseError):
            close_old_connections()
            fleet_cache.fleet(timezone.now())
        time.sleep(_FLEET_REFRESH_SECONDS)


def _run_beat() -> None:
    Service(app, scheduler_cls=Scheduler).start()


def _report_web_server_alive() -> None:
    """Record that a web server is running. That tells the sweep that hosts' heartbeats can arrive."""
    while True:
        try:
            close_old_connections()
            liveness.renew_pulse(liveness.WEB)
        except DatabaseError as error:
            logger.warning("The database is unreachable: %s", error)
        time.sleep(liveness.PERIOD_SECONDS)


def _start_thread(target: Callable[[], object]) -> None:
    threading.Thread(target=target, daemon=True).start()
