"""Hurrying whoever has work to do, once the transaction commits. The sweep and heartbeats catch what is lost."""

import logging
import threading
import time
from collections.abc import Iterable
from datetime import datetime
from functools import cache

from celery import Celery
from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reservations import channels
from reservations.models import Host, State, Task
from reservations.services.base import bulk_writes

logger = logging.getLogger(__name__)

# The first message goes at once. In a burst, the rest wait this long and go as one.
_BETWEEN_MESSAGES_SECONDS = 0.05


def worker(task_name: str) -> None:
    transaction.on_commit(lambda: _messenger().ask_for([task_name]), robust=True)


def planner() -> None:
    worker("gputide.plan")


def waiters(*names: str) -> None:
    if names:
        transaction.on_commit(lambda: channels.publish(set(names)), robust=True)


def host_changed(*locked_hosts: Host, freed: bool = False, only_bookings: bool = False) -> None:
    """Save hosts under a new version, which their agents and every planner's snapshot go by."""
    for host in locked_hosts:
        host.version += 1
        host.offer_version += not only_bookings
        host.freed_at = timezone.now() if freed else host.freed_at
    bulk_writes.update(locked_hosts)
    waiters(*[host.channel for host in locked_hosts])
    if freed and locked_hosts:
        planner()


@transaction.atomic
def try_again(tasks: QuerySet[Task], when: datetime | None) -> None:
    """Rows that others hold are being changed anyway, and waiting for several of them could deadlock."""
    pending = tasks.filter(state=State.PENDING).select_for_update(no_key=True, skip_locked=True)
    Task.objects.filter(pk__in=pending).update(plan_at=when)


class _Messenger(threading.Thread):
    """No request waits for the broker, which may be down."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._wanted: set[str] = set()
        self._news = threading.Event()

    def ask_for(self, task_names: Iterable[str]) -> None:
        self._wanted.update(task_names)
        self._news.set()

    def run(self) -> None:
        producer = Celery(set_as_current=False, config_source=settings.CELERY, fixups=[])
        while self._news.wait():
            self._news.clear()
            while self._wanted:
                try:
                    producer.send_task(self._wanted.pop(), expires=60, ignore_result=True)
                except Exception as error:
                    logger.warning("The broker is unreachable (%s). The next sweep does the work.", error)
            time.sleep(_BETWEEN_MESSAGES_SECONDS)


@cache
def _messenger() -> _Messenger:
    (messenger := _Messenger()).start()
    return messenger
