"""Asking an owner to confirm a change that would move or stop borrowers' tasks."""

from collections.abc import Sequence

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from reservations.models import Host, Task


def is_confirmed(request: HttpRequest, affected: Sequence[Task]) -> bool:
    """Say whether the owner has been shown every task that the change would affect."""
    seen_task_ids = set(request.POST.getlist("seen"))
    return all(task.pk in seen_task_ids for task in affected)


def ask_to_confirm(request: HttpRequest, host: Host, affected: Sequence[Task], action: str) -> HttpResponse:
    """Show the affected tasks, with a button that sends the same request again."""
    posted_fields = []
    for name, values in request.POST.lists():
        posted_fields += [(name, value) for value in values]
    context = {"host": host, "affected": affected, "action": action, "posted": posted_fields}
    return render(request, "web/owners/confirm.html", context)
