"""Waking the workers, agents and pages that have something to do, once the transaction commits.

A wake-up only hurries the work. If one is lost, the next sweep or heartbeat finds the work in the database.
"""

import time
from math import inf

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reservations import channels
from reservations.models import Host, State, Task
from reservations.services.base import bulk_writes, celery_sender

# A user whose submissions come closer together than this is taken to be sending them from a loop.
_LOOP_GAP_SECONDS = 0.2
_LARGE_REQUEST_TASKS = 500
_COLLECTING_SECONDS = 1

_last_submitted_at_by_user: dict[int, float] = {}


def wake_worker(task_name: str, delay_seconds: float = 0) -> None:
    """Ask a worker to run the Celery task with that name."""
    transaction.on_commit(lambda: celery_sender.send(task_name, delay_seconds), robust=True)


def wake_planner(delay_seconds: float = 0) -> None:
    wake_worker("gputide.plan", delay_seconds)


def wake_planner_for_submission(user_id: int, task_count: int) -> None:
    """Wake the planner at once, unless the user is sending a long queue, from a loop or in large requests.

    Planning a task takes longer than accepting it. So a long queue is collected and planned together, which leaves the
    processor to the requests.
    """
    now = time.monotonic()
    is_loop = now - _last_submitted_at_by_user.get(user_id, -inf) < _LOOP_GAP_SECONDS
    _last_submitted_at_by_user[user_id] = now
    # Only a planner in the same process slows down the reply to a large request.
    is_in_the_way = settings.EMBEDDED and task_count >= _LARGE_REQUEST_TASKS
    wake_planner(_COLLECTING_SECONDS if is_loop or is_in_the_way else 0)


def wake_waiters(*channel_names: str) -> None:
    """Wake the long polls that wait on these channels."""
    if channel_names:
        transaction.on_commit(lambda: channels.publish(set(channel_names)), robust=True)


def host_changed(*locked_hosts: Host, freed: bool = False, only_bookings: bool = False) -> None:
    """Save hosts under a new version, by which their agents and every planner's cached fleet notice the change.

    `freed` says that there may be new room, so that waiting tasks are planned again. `only_bookings` says that what
    the hosts offer has not changed.

    A version is at least the time in milliseconds. So even a database that was restored from a backup gives out
    versions above all that an agent has seen.
    """
    now = timezone.now()
    for host in locked_hosts:
        host.version = max(host.version + 1, round(now.timestamp() * 1000))
        if not only_bookings:
            host.offer_version += 1
        if freed:
            host.freed_at = now
    bulk_writes.update(locked_hosts)
    wake_waiters(*[host.channel for host in locked_hosts])
    if freed and locked_hosts:
        wake_planner()


@transaction.atomic
def plan_again(tasks: QuerySet[Task]) -> None:
    """Make the pending ones among these tasks due for the next planning pass.

    Locked tasks are skipped. They are being changed anyway, and waiting for several of them could deadlock.
    """
    pending = tasks.filter(state=State.PENDING).select_for_update(no_key=True, skip_locked=True)
    Task.objects.filter(pk__in=pending).update(plan_at=None, is_parked=False)
