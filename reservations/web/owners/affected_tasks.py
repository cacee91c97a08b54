"""Making sure that an owner has seen each task that a change moves or stops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from reservations.models import Host, State, Task
from reservations.web import confirmation

Change = Callable[[], list[Task]]
"""A function that changes a host, and returns the tasks that this affects."""


def _have_been_seen(request: HttpRequest, affected: Sequence[Task]) -> bool:
    """A task that was shown as waiting has not been seen if it has started since."""
    seen_ids = set(request.POST.getlist("seen"))
    seen_running_ids = set(request.POST.getlist("seen_running"))
    return all(task.pk in (seen_ids if task.state == State.PENDING else seen_running_ids) for task in affected)


class Outcome(NamedTuple):
    was_applied: bool
    affected: list[Task]


def apply_if_seen(request: HttpRequest, change: Change, *, is_wanted: bool = True) -> Outcome:
    """Make a change, and undo it again if the owner must be asked first."""
    with transaction.atomic():
        affected = change()
        may_apply = is_wanted and _have_been_seen(request, affected)
        if not may_apply:
            transaction.set_rollback(True)
    return Outcome(may_apply, affected)


def ask(request: HttpRequest, host: Host, affected: Sequence[Task], **words: str) -> HttpResponse:
    back = reverse("host", args=[host.pk])
    return confirmation.ask(request, "web/owners/confirm.html", affected=affected, back=back, **words)
