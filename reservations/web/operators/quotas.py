"""Setting quotas."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from gputide.core.units import HOUR
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.quotas import QuotaSerializer
from reservations.models import Quota, User
from reservations.services.quotas import quota_rules
from reservations.web.forms import Form, duration_field, posted
from reservations.web.operators.admin_only import for_admins

_UNITS = {"weekly_gpu_seconds": HOUR, "advance_gpu_seconds": HOUR, "storage_bytes": 2**30}


def _limit(label: str) -> forms.FloatField:
    widget = forms.NumberInput({"placeholder": "no limit"})
    return forms.FloatField(label=label, required=False, min_value=0, max_value=10**9, widget=widget)


class QuotaForm(Form):
    weekly_gpu_seconds = _limit("GPU-hours a week")
    gpus = forms.IntegerField(
        label="GPUs at once", required=False, widget=forms.NumberInput({"placeholder": "no limit"})
    )
    idle_gpus_exempt = forms.BooleanField(label="A task that starts at once may go past that", required=False)
    longest_seconds = duration_field(label="Longest task", example="no limit, or such as 12h")
    advance_gpu_seconds = _limit("GPU-hours booked in advance")
    storage_bytes = _limit("Storage, GiB")

    def __init__(self, data: Any, quota: Quota | None) -> None:
        now: dict[str, Any] = {name: getattr(quota, name, None) for name in self.base_fields}
        in_units = {name: f"{now[name] / unit:.10g}" for name, unit in _UNITS.items() if now[name] is not None}
        super().__init__(data, initial=now | in_units)

    def limits(self) -> dict[str, Any]:
        given = self.cleaned_data
        return given | {name: round(given[name] * unit) for name, unit in _UNITS.items() if given[name] is not None}


@for_admins
def quota_list(request: HttpRequest) -> HttpResponse:
    rows = access.quotas_by_subject(user_of(request))
    return render(request, "web/operators/quotas.html", {"quotas": rows})


@for_admins
def edit(request: HttpRequest, user_id: int | None = None, team_id: str = "") -> HttpResponse:
    subject: quota_rules.Subject = None
    if team_id:
        subject = get_object_or_404(access.managed_teams(user_of(request)), pk=team_id)
    elif user_id is not None:
        subject = get_object_or_404(access.users(user_of(request)), pk=user_id)
    if "remove" in request.POST:
        quota_rules.remove(user_of(request), subject)
        messages.success(request, "The quota is removed.")
        return redirect("quotas")
    own = quota_rules.of(subject)
    form = QuotaForm(posted(request), own or (quota_rules.of(None) if isinstance(subject, User) else None))
    if form.is_valid():
        with form.showing_refusals():
            quota = quota_rules.change(user_of(request), subject, **validated(QuotaSerializer, form.limits(), request))
            messages.success(request, f"The quota of {quota} is saved.")
            return redirect("quotas")
    context = {"subject": subject, "is_team": bool(team_id), "quota": own, "form": form}
    return render(request, "web/operators/quota.html", context)
