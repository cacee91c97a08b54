"""Hurrying whoever has work to do, once the transaction commits. The sweep and heartbeats catch what is lost."""

import logging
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

    transaction.on_commit(send, robust=True)


def planner() -> None:
    worker("gputide.plan")


def waiters(channel: str) -> None:
    transaction.on_commit(lambda: channels.publish(channel), robust=True)


def host_changed(locked_host: Host, *, freed: bool = False) -> None:
    """Save a host under a new version, which its agent and every planner's snapshot go by."""
    locked_host.version += 1
    if freed:
        locked_host.freed_at = timezone.now()
        planner()
    locked_host.save()
    waiters(locked_host.channel)


@cache
def _producer() -> Celery:
    return Celery(set_as_current=False, config_source=settings.CELERY, fixups=[])
