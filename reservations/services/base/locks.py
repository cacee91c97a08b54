"""Who may write what.

A host's lock guards the host, its windows, its reservations and the tasks that those belong to. A task with no open
reservation is guarded by its own row. Hosts are locked first, in id order, tasks after them, and quotas last. On
SQLite every transaction holds the whole database, and these locks cost nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import transaction
from django.db.models import Q, QuerySet

from reservations.models import Host, Reservation, Task
from reservations.services.base.errors import Conflict


@contextmanager
def hosts(host_ids: Iterable[str]) -> Iterator[dict[str, Host]]:
    with transaction.atomic():
        locked = Host.objects.select_for_update(no_key=True).filter(pk__in=set(host_ids)).order_by("pk")
        yield {row.pk: row for row in locked}


def all_hosts() -> AbstractContextManager[dict[str, Host]]:
    """For a rare change that cannot know beforehand which it touches."""
    return hosts(Host.objects.filter(removed_at=None).values_list("pk", flat=True))


@contextmanager
def host(host_id: str) -> Iterator[Host]:
    with hosts([host_id]) as locked:
        yield locked[host_id]


@contextmanager
def task(task_id: str, also: Iterable[str] = ()) -> Iterator[Task]:
    """Lock a task and the host of its reservation, beginning again if a planner moves it in between.

    `also` names other hosts, which have to be locked together with that one.
    """
    while True:
        host_id = Task.objects.values_list("reservation__host", flat=True).get(pk=task_id)
        with hosts([*also, *filter(None, [host_id])]) as locked:
            # The lock is a query of its own. After waiting for a lock, PostgreSQL would join stale details.
            Task.objects.select_for_update(no_key=True).values_list("pk").get(pk=task_id)
            row = Task.objects.select_related(*Task.DETAILS, "reservation").get(pk=task_id)
            if row.reservation is None or row.reservation.host_id in locked:
                if row.reservation:
                    row.reservation.host, row.reservation.task = locked[row.reservation.host_id], row
                yield row
                return
            transaction.set_rollback(True)


@contextmanager
def attempt(host_id: str, token: str) -> Iterator[Reservation]:
    """An agent reaches only its own host's attempts, and only while they are open."""
    with host(host_id) as locked:
        found = reservations(locked, token=token)
        if not found:
            raise Conflict("attempt_over", "That attempt is over.")
        yield found[0]


def reservations(locked_host: Host, *tests: Q, **conditions: object) -> list[Reservation]:
    """The open reservations of a locked host, each sharing one object with its task and with the host."""
    matching = open_reservations().filter(*tests, host=locked_host, **conditions)
    rows = list(matching.select_related(*Reservation.TASK_DETAILS).order_by("starts_at", "task__created_at"))
    for row in rows:
        row.host, row.task.reservation = locked_host, row
    return rows


def open_reservations() -> QuerySet[Reservation]:
    return Reservation.objects.filter(stage__in=[*Reservation.OCCUPYING, Reservation.Stage.ENDED])
