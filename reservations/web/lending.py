"""Publishing windows and taking GPUs back. A change that affects a task is previewed first."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import ReclaimBodySerializer, WindowBodySerializer
from reservations.models import Host, Task
from reservations.services import reclaims, windows
from reservations.services.errors import Refused
from reservations.web.host_forms import ReclaimForm, WindowForm
from reservations.web.hosts import host_page, managed


def _is_confirmed(request: HttpRequest) -> bool:
    return "confirmed" in request.POST


def _ask(request: HttpRequest, host: Host, affected: list[Task], action: str) -> HttpResponse:
    posted = [(name, value) for name, values in request.POST.lists() for value in values]
    return render(request, "web/confirm.html", {"host": host, "affected": affected, "action": action, "posted": posted})


@login_required
@require_POST
def add_window(request: HttpRequest, pk: str) -> HttpResponse:
    user, host = user_of(request), managed(request, pk)
    form = WindowForm(host, request.POST)
    if form.is_valid():
        with form.showing_refusals():
            drafts = [validated(WindowBodySerializer, body, request, partial=True) for body in form.bodies()]
            if not _is_confirmed(request) and (affected := windows.create(user, host, drafts, dry_run=True)[1]):
                return _ask(request, host, affected, "Save the blackout")
            windows.create(user, host, drafts)
            messages.success(request, "Published.")
            return redirect("host", pk)
    return host_page(request, host, window_form=form)


@login_required
@require_POST
def delete_window(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    window = get_object_or_404(access.windows(user), pk=pk)
    if not _is_confirmed(request) and (affected := windows.delete(user, window, dry_run=True)):
        return _ask(request, window.host, affected, "Delete the window")
    windows.delete(user, window)
    messages.success(request, "Deleted.")
    return redirect("host", window.host_id)


@login_required
def reclaim(request: HttpRequest, pk: str) -> HttpResponse:
    """Everything but the confirming button shows a preview."""
    host, effect = managed(request, pk), None
    form = ReclaimForm(host, request.POST or {"mode": "notice"})
    if form.is_valid():
        with form.showing_refusals():
            body = validated(ReclaimBodySerializer, form.body() | {"dry_run": not _is_confirmed(request)}, request)
            effect = reclaims.reclaim(user_of(request), host, **body)
            if _is_confirmed(request):
                return redirect("host", pk)
    return render(request, "web/reclaim.html", {"host": host, "form": form, "effect": effect})


@login_required
@require_POST
def undo_reclaim(request: HttpRequest, pk: str) -> HttpResponse:
    try:
        reclaims.undo(user_of(request), managed(request, pk))
        messages.success(request, "The host is lent again, as its windows say.")
    except Refused as error:
        messages.error(request, str(error))
    return redirect("host", pk)
