"""The pages on which admins set quotas."""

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
from reservations.web import confirmation
from reservations.web.forms import Form, duration_field, posted
from reservations.web.operators.admin_only import for_admins
from reservations.web.stale_forms import EditForm

# The form shows these fields in GPU-hours and GiB. Each value is the size of that unit.
_UNIT_SIZES = {"weekly_gpu_seconds": HOUR, "advance_gpu_seconds": HOUR, "storage_bytes": 2**30}


def _limit_field(label: str) -> forms.FloatField:
    widget = forms.NumberInput({"placeholder": "no limit"})
    return forms.FloatField(label=label, required=False, min_value=0, max_value=10**9, widget=widget)


class QuotaForm(EditForm, Form):
    weekly_gpu_seconds = _limit_field("GPU-hours a week")
    gpus = forms.IntegerField(
        label="GPUs at once", required=False, widget=forms.NumberInput({"placeholder": "no limit"})
    )
    idle_gpus_exempt = forms.BooleanField(label="A task that starts at once may go past that", required=False)
    longest_seconds = duration_field(label="Longest task", if_empty="no limit", example="12h")
    advance_gpu_seconds = _limit_field("GPU-hours booked in advance")
    storage_bytes = _limit_field("Storage, GiB")

    def __init__(self, data: Any, quota: Quota | None) -> None:
        initial: dict[str, Any] = {name: getattr(quota, name, None) for name in self.base_fields}
        for name, unit_size in _UNIT_SIZES.items():
            if initial[name] is not None:
                initial[name] = f"{initial[name] / unit_size:.10g}"
        super().__init__(data, initial=initial)

    def api_body(self) -> dict[str, Any]:
        body = dict(self.cleaned_data)
        for name, unit_size in _UNIT_SIZES.items():
            if body[name] is not None:
                body[name] = round(body[name] * unit_size)
        return body


@for_admins
def quota_list(request: HttpRequest) -> HttpResponse:
    quotas = access.quotas_by_subject(user_of(request))
    return render(request, "web/operators/quotas.html", {"quotas": quotas})


@for_admins
def edit(request: HttpRequest, user_id: int | None = None, team_id: str = "") -> HttpResponse:
    """Change or remove the quota of a user, of a team or, with neither, of everyone."""
    actor = user_of(request)
    subject = _get_subject_or_404(actor, user_id, team_id)
    if "remove" in request.POST:
        if not confirmation.is_confirmed(request):
            return confirmation.ask(
                request,
                question=f"Remove the quota of {subject or 'everyone'}?",
                consequence="Its limits no longer hold, and tasks that waited for it are booked.",
                action="Remove the quota",
                back=request.path,
            )
        quota_rules.remove(actor, subject)
        messages.success(request, "The quota is removed.")
        return redirect("quotas")
    own_quota = quota_rules.find(subject)
    initial_quota = own_quota
    if own_quota is None and isinstance(subject, User):
        initial_quota = quota_rules.find(None)  # A user's first quota begins as a copy of everyone's.
    form = QuotaForm(posted(request), initial_quota)
    if form.is_valid():
        with form.showing_refusals():
            limits = validated(QuotaSerializer, form.api_body(), request)
            quota = quota_rules.change(actor, subject, **limits)
            messages.success(request, f"The quota of {quota} is saved.")
            return redirect("quotas")
    context = {"subject": subject, "is_team": bool(team_id), "quota": own_quota, "form": form}
    return render(request, "web/operators/quota.html", context)


def _get_subject_or_404(actor: User, user_id: int | None, team_id: str) -> quota_rules.Subject:
    if team_id:
        return get_object_or_404(access.managed_teams(actor), pk=team_id)
    if user_id is not None:
        return get_object_or_404(access.users(actor), pk=user_id)
    return None
