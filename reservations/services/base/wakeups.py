"""Waking the workers, agents and pages that have something to do, once the transaction commits.

A wake-up only hurries the work. If one is lost, the next sweep or heartbeat finds the work in the database.
"""

import logging
import threading
import time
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

# The first message is sent at once. In a burst, the rest wait this long and are sent as one.
_PAUSE_BETWEEN_MESSAGES_SECONDS = 0.05
_MESSAGE_EXPIRY_SECONDS = 60


def wake_worker(task_name: str) -> None:
    """Ask a worker to run the Celery task with that name."""
    transaction.on_commit(lambda: _celery_sender().enqueue(task_name), robust=True)


def wake_planner() -> None:
    wake_worker("gputide.plan")


def wake_waiters(*channel_names: str) -> None:
    """Wake the long polls that wait on these channels."""
    if channel_names:
        transaction.on_commit(lambda: channels.publish(set(channel_names)), robust=True)


def host_changed(*locked_hosts: Host, freed: bool = False, only_bookings: bool = False) -> None:
    """Save hosts under a new version, by which their agents and every planner's cached fleet notice the change.

    `freed` says that there may be new room, so that waiting tasks are planned again. `only_bookings` says that what
    the hosts offer has not changed.
    """
    for host in locked_hosts:
        host.version += 1
        if not only_bookings:
            host.offer_version += 1
        if freed:
            host.freed_at = timezone.now()
    bulk_writes.update(locked_hosts)
    wake_waiters(*[host.channel for host in locked_hosts])
    if freed and locked_hosts:
        wake_planner()


@transaction.atomic
def plan_again_at(tasks: QuerySet[Task], when: datetime | None) -> None:
    """Set when the pending ones among these tasks are next planned. None means at once.

    Locked tasks are skipped. They are being changed anyway, and waiting for several of them could deadlock.
    """
    pending = tasks.filter(state=State.PENDING).select_for_update(no_key=True, skip_locked=True)
    Task.objects.filter(pk__in=pending).update(plan_at=when)


class _CelerySender(threading.Thread):
    """A thread that sends Celery messages, so that no request waits for a broker that may be down."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._unsent_task_names: set[str] = set()
        self._has_work = threading.Event()

    def enqueue(self, task_name: str) -> None:
        self._unsent_task_names.add(task_name)
        self._has_work.set()

    def run(self) -> None:
        producer = Celery(set_as_current=False, config_source=settings.CELERY, fixups=[])
        while self._has_work.wait():
            self._has_work.clear()
            while self._unsent_task_names:
                task_name = self._unsent_task_names.pop()
                try:
                    producer.send_task(task_name, expires=_MESSAGE_EXPIRY_SECONDS, ignore_result=True)
                except Exception as error:
                    logger.warning("The broker is unreachable (%s). The next sweep does the work.", error)
            time.sleep(_PAUSE_BETWEEN_MESSAGES_SECONDS)


@cache
def _celery_sender() -> _CelerySender:
    sender = _CelerySender()
    sender.start()
    return sender
