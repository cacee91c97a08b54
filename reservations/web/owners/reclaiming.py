"""The pages for taking GPUs back, and for watching them become free."""

from contextlib import suppress
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import ReclaimBodySerializer
from reservations.models import Host, Reclaim
from reservations.services.hosts import host_records, reclaims
from reservations.web import confirmation
from reservations.web.forms import MomentField, duration_field, showing_outcome
from reservations.web.owners.hosts import get_managed_host_or_404
from reservations.web.owners.lending_forms import GpuChoiceForm

_MODE_LABELS = {
    Reclaim.Mode.DRAIN: ("Let tasks finish", "Nothing new starts, and no work is lost."),
    Reclaim.Mode.NOTICE: ("Give notice", "Running tasks get time to save their work."),
    Reclaim.Mode.NOW: ("Stop now", "Running tasks are killed at once."),
}


class ReclaimForm(GpuChoiceForm):
    mode = forms.ChoiceField(choices=Reclaim.Mode.choices, initial=Reclaim.Mode.NOTICE)
    notice_seconds = duration_field(label="Notice period", initial=reclaims.DEFAULT_NOTICE_SECONDS)
    until = MomentField(
        label="Keep them until", required=False, help_text="By default, the end of the current or coming lent stretch."
    )

    def api_body(self) -> dict[str, Any]:
        body = {name: value for name, value in self.cleaned_data.items() if value is not None}
        if "until" in body:
            body["until"] = body["until"].isoformat()
        return body


@login_required
def reclaim(request: HttpRequest, pk: str) -> HttpResponse:
    """Preview a reclaim. Only the confirming button carries it out."""
    host = get_managed_host_or_404(request, pk)
    form = ReclaimForm(request, host)
    if not form.is_bound:
        form = _bind_to_initial_values(request, host, form)
    effect = None
    is_outdated = False
    if form.is_valid():
        with form.showing_refusals():
            body = validated(ReclaimBodySerializer, form.api_body(), request)
            take_back = partial(reclaims.reclaim, user_of(request), host, **body)
            if confirmation.is_confirmed(request):
                with suppress(reclaims.PreviewOutdated):
                    effect = take_back(seen_running=request.POST.getlist("seen_running"))
                    return redirect("reclaim_progress", effect.reclaim.pk)
                is_outdated = True
            effect = take_back(dry_run=True)
    context = {
        "host": host,
        "form": form,
        "effect": effect,
        "is_outdated": is_outdated,
        "modes": _MODE_LABELS.items(),
        "is_draining": form["mode"].value() == Reclaim.Mode.DRAIN,
    }
    return render(request, "web/owners/reclaim.html", context)


def _bind_to_initial_values(request: HttpRequest, host: Host, form: ReclaimForm) -> ReclaimForm:
    """Return a form that is filled in, so that the page opens with a preview.

    With `?of`, it is filled in to stop the tasks on the GPUs of an earlier reclaim at once.
    """
    if earlier_reclaim := host_records.find_reclaim(host, request.GET.get("of")):
        gpu_uuids = [uuid for uuid in earlier_reclaim.gpu_uuids if uuid in form.present_gpus]
        form.initial = {"gpu_uuids": gpu_uuids, "until": earlier_reclaim.until, "mode": Reclaim.Mode.NOW}
    values = {name: form[name].value() for name in form.fields}
    return ReclaimForm(request, host, values)


@login_required
def progress(request: HttpRequest, pk: str) -> HttpResponse:
    shown_reclaim = get_object_or_404(access.reclaims(user_of(request)), pk=pk)
    host = shown_reclaim.host
    context = {
        "reclaim": shown_reclaim,
        "host": host,
        "is_in_force": shown_reclaim in host.current_reclaims,
        "is_whole_host": len(shown_reclaim.gpu_uuids) >= len(host.gpus.all()),
        "running": host_records.running_on_reclaimed_gpus(shown_reclaim),
    }
    return render(request, "web/owners/reclaim_progress.html", context)


@login_required
@require_POST
def undo(request: HttpRequest, pk: str) -> HttpResponse:
    with showing_outcome(request, "The host is lent again, as its windows say."):
        still_stopped = reclaims.undo(user_of(request), get_managed_host_or_404(request, pk))
        if still_stopped:
            task_ids = ", ".join(task.pk for task in still_stopped)
            cause = "their stop has begun, the host is offline, or their time is no longer lent"
            messages.error(request, f"These tasks are stopped all the same, because {cause}: {task_ids}.")
    return redirect("dashboard")
