"""Hurrying whoever has work to do, once the transaction commits. The sweep and heartbeats catch what is lost."""

import logging
from collections.abc import Callable
from functools import cache

from celery import Celery
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from kombu.exceptions import OperationalError

from reservations import channels
from reservations.models import Host

logger = logging.getLogger(__name__)


def worker(task_name: str) -> None:
    def send() -> None:
        try:
            _producer().send_task(task_name, expires=60, ignore_result=True)
        except OperationalError as error:
            logger.warning("The broker is unreachable (%s). The next sweep does the work.", error)

    _once_on_commit(f"worker {task_name}", send)


def planner() -> None:
    worker("gputide.plan")


def waiters(channel: str) -> None:
    _once_on_commit(f"channel {channel}", lambda: channels.publish(channel))


def host_changed(locked_host: Host, *, freed: bool = False) -> None:
    """Save a host under a new version, which its agent and every planner's snapshot go by."""
    locked_host.version += 1
    if freed:
        locked_host.freed_at = timezone.now()
        planner()
    locked_host.save()
    waiters(locked_host.channel)


def _once_on_commit(name: str, call: Callable[[], None]) -> None:
    """A change that displaces a hundred tasks needs to wake the planner only once."""
    call.__qualname__ = name
    if all(queued.__qualname__ != name for _, queued, _ in transaction.get_connection().run_on_commit):
        transaction.on_commit(call, robust=True)


@cache
def _producer() -> Celery:
    return Celery(set_as_current=False, config_source=settings.CELERY, fixups=[])
