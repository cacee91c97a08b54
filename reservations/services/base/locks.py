"""Row locks, and the order in which to take them.

A host's lock guards the host, its windows, its pauses, its reservations and the tasks of those. A task with no open
reservation is guarded by its own row. Hosts are locked first, in id order, tasks after them, and quotas last. A
user's store is locked with no host and no task, and before quotas. On SQLite every transaction holds the whole
database, and these locks cost nothing.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import transaction
from django.db.models import Q, QuerySet

from reservations.models import Host, Pause, Reservation, State, Task, User
from reservations.services.base.errors import Conflict


@contextmanager
def hosts(host_ids: Iterable[str]) -> Iterator[dict[str, Host]]:
    """Lock hosts for the length of a transaction, and yield them by id."""
    with transaction.atomic():
        locked_hosts = Host.objects.select_for_update(no_key=True).filter(pk__in=set(host_ids)).order_by("pk")
        yield {locked_host.pk: locked_host for locked_host in locked_hosts}


@contextmanager
def brief_transaction() -> Iterator[None]:
    """Write one batch of a long job, and then rest for as long, since SQLite keeps no queue for its write lock."""
    with transaction.atomic():
        began_at = time.monotonic()
        yield
    time.sleep(time.monotonic() - began_at)


@contextmanager
def store(user_id: int) -> Iterator[None]:
    """Lock a user's stored contents, so that none is added or deleted meanwhile."""
    with transaction.atomic():
        User.objects.select_for_update(no_key=True).values_list("pk").get(pk=user_id)
        yield


@contextmanager
def store_briefly(user_id: int) -> Iterator[None]:
    """Do the same for one batch of a long job."""
    with brief_transaction(), store(user_id):
        yield


def all_hosts() -> AbstractContextManager[dict[str, Host]]:
    """Lock every host. This is for a rare change that cannot know beforehand which hosts it touches."""
    return hosts(Host.objects.filter(removed_at=None).values_list("pk", flat=True))


@contextmanager
def host(host_id: str) -> Iterator[Host]:
    with hosts([host_id]) as locked_hosts:
        yield locked_hosts[host_id]


@contextmanager
def task(task_id: str, also: Iterable[str] = ()) -> Iterator[Task]:
    """Lock a task and the host of its reservation. If a planner moves the task in between, begin again.

    `also` has the ids of other hosts that the caller needs. All hosts are locked together, to keep to the lock order.
    """
    while True:
        booked_host_id = Task.objects.values_list("reservation__host", flat=True).get(pk=task_id)
        host_ids = list(also)
        if booked_host_id:
            host_ids.append(booked_host_id)
        with hosts(host_ids) as locked_hosts:
            # The lock is a query of its own. After waiting for a lock, PostgreSQL would join stale details.
            Task.objects.select_for_update(no_key=True).values_list("pk").get(pk=task_id)
            locked_task = Task.objects.select_related(*Task.DETAILS, "reservation").get(pk=task_id)
            reservation = locked_task.reservation
            if reservation is None or reservation.host_id in locked_hosts:
                if reservation:
                    reservation.host = locked_hosts[reservation.host_id]
                    reservation.task = locked_task
                yield locked_task
                return
            transaction.set_rollback(True)


@contextmanager
def attempt(host_id: str, token: str) -> Iterator[Reservation]:
    """Lock a host, and yield the reservation with that token. An agent reaches only its own host's open attempts."""
    with host(host_id) as locked_host:
        matching = _load_reservations(locked_host, open_reservations().filter(host=locked_host, token=token))
        if not matching:
            raise Conflict("attempt_over", "That attempt is over.")
        yield matching[0]


def reservations(locked_host: Host, *conditions: Q, **lookups: object) -> list[Reservation]:
    """Return the open reservations of a locked host that match, earliest first.

    Each refers to the given host object, and its task refers back to it, so that a change shows through all of them.
    """
    query = open_reservations().filter(*conditions, host=locked_host, **lookups)
    if not query.exists():  # Most calls find none, and building the full query takes five times as long as this one.
        return []
    return _load_reservations(locked_host, query)


def waiting_paused_tasks(locked_host: Host, pauses: QuerySet[Pause]) -> list[Task]:
    """Lock and return the tasks of those pauses on a locked host, except any whose piece is beginning or ending."""
    pauses_by_task = {pause.task_id: pause for pause in pauses.filter(host=locked_host)}
    if not pauses_by_task:
        return []
    rows = Task.objects.filter(pk__in=pauses_by_task).order_by("pk")
    list(rows.select_for_update(no_key=True).values_list("pk"))
    waiting = rows.exclude(state__in=[State.STARTING, State.FINISHING])
    tasks = list(waiting.select_related(*Task.DETAILS, "reservation"))
    for locked_task in tasks:
        locked_task.pause = pauses_by_task[locked_task.pk]
        locked_task.pause.host = locked_host
        if locked_task.reservation:
            locked_task.reservation.host = locked_host
            locked_task.reservation.task = locked_task
    return tasks


def _load_reservations(locked_host: Host, query: QuerySet[Reservation]) -> list[Reservation]:
    matching = list(query.select_related(*Reservation.TASK_DETAILS).order_by("starts_at", "task__created_at"))
    for reservation in matching:
        reservation.host = locked_host
        reservation.task.reservation = reservation
    return matching


def open_reservations() -> QuerySet[Reservation]:
    """Return the reservations that occupy a place, or that have ended but are not closed yet."""
    return Reservation.objects.filter(stage__in=[*Reservation.OCCUPYING, Reservation.Stage.ENDED])
