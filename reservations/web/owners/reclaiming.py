"""Taking GPUs back, and watching them come free."""

from typing import Any

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import ReclaimBodySerializer
from reservations.models import Reclaim
from reservations.services.hosts import host_records, reclaims
from reservations.web.forms import MomentField, duration_field, telling
from reservations.web.owners.hosts import managed
from reservations.web.owners.lending_forms import GpuChoiceForm

_MODES = {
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

    def body(self) -> dict[str, Any]:
        until = self.cleaned_data["until"]
        fields = self.cleaned_data | {"until": until and until.isoformat()}
        return {name: value for name, value in fields.items() if value is not None}


@login_required
def reclaim(request: HttpRequest, pk: str) -> HttpResponse:
    """Everything but the confirming button shows a preview."""
    user, host, effect = user_of(request), managed(request, pk), None
    form = ReclaimForm(request, host)
    if not form.is_bound:
        if earlier := host_records.find_reclaim(host, request.GET.get("of")):
            gpus = [uuid for uuid in earlier.gpu_uuids if uuid in form.present]
            form.initial = {"gpu_uuids": gpus, "until": earlier.until, "mode": Reclaim.Mode.NOW}
        form = ReclaimForm(request, host, {name: form[name].value() for name in form.fields})
    if form.is_valid():
        with form.showing_refusals():
            body = validated(ReclaimBodySerializer, form.body() | {"dry_run": "confirmed" not in request.POST}, request)
            effect = reclaims.reclaim(user, host, **body)
            if not body["dry_run"]:
                return redirect("reclaim_progress", effect.reclaim.pk)
    is_draining = form["mode"].value() == Reclaim.Mode.DRAIN
    context = {"host": host, "form": form, "effect": effect, "modes": _MODES.items(), "is_draining": is_draining}
    return render(request, "web/owners/reclaim.html", context)


@login_required
def progress(request: HttpRequest, pk: str) -> HttpResponse:
    record = get_object_or_404(access.reclaims(user_of(request)), pk=pk)
    context = {
        "reclaim": record,
        "host": record.host,
        "is_in_force": record in record.host.current_reclaims,
        "running": host_records.running_on_reclaimed_gpus(record),
    }
    return render(request, "web/owners/reclaim_progress.html", context)


@login_required
@require_POST
def undo(request: HttpRequest, pk: str) -> HttpResponse:
    with telling(request, "The host is lent again, as its windows say."):
        reclaims.undo(user_of(request), managed(request, pk))
    return redirect("dashboard")
