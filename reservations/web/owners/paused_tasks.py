"""Ending a task that is paused on a host."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from reservations.api.authentication import user_of
from reservations.services.hosts import paused_tasks
from reservations.web import confirmation
from reservations.web.forms import showing_outcome
from reservations.web.owners.hosts import get_managed_host_or_404


@login_required
@require_POST
def end(request: HttpRequest, pk: str, task_id: str) -> HttpResponse:
    host = get_managed_host_or_404(request, pk)
    if not confirmation.is_confirmed(request):
        return confirmation.ask(
            request,
            question=f"End the paused task {task_id}?",
            consequence="Its memory is freed. Its work so far is lost, and it starts again from the beginning.",
            action="End it",
            back=reverse("host", args=[pk]),
        )
    with showing_outcome(request, "The paused task is ended."):
        paused_tasks.end(user_of(request), host, task_id)
    return redirect("host", pk)
