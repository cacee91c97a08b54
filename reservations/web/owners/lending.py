"""The pages for publishing windows.

A change is saved from its preview, so the owner has always seen what it does.
"""

from functools import partial

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from gputide.core.instants import WEEKDAYS
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Host, Window
from reservations.services.attempts import displacement
from reservations.services.base.errors import Refused
from reservations.services.hosts import host_records, window_suggestions, windows
from reservations.web import confirmation
from reservations.web.owners import affected_tasks, lent_calendar
from reservations.web.owners.hosts import get_managed_host_or_404
from reservations.web.owners.lending_forms import WindowForm

_PRESET_HOURS = {
    "Nights and weekends": "Mon-Sun 19:00-08:00; Sat-Sun",
    "Nights": "Mon-Sun 19:00-08:00",
    "Always": "always",
    "Clear": "",
}


@login_required
def lend(request: HttpRequest, pk: str, form_class: type[WindowForm]) -> HttpResponse:
    """Show the form. A POST is answered with only the preview, so that the form keeps its text and its file."""
    host = get_managed_host_or_404(request, pk)
    form = form_class(request, host)
    if not form.is_bound:
        return _render_form_page(request, host, form)
    context: dict[str, object] = {"host": host, "form": form}
    if form.is_valid():
        with form.showing_refusals():
            apply_change = form.prepare_change()
            if "save" in request.POST and affected_tasks.apply_if_seen(request, apply_change).was_applied:
                messages.success(request, "Published.")
                return HttpResponse(headers={"HX-Redirect": request.path})
            with displacement.lock_host_for_change(pk, dry_run=True) as changed_host:
                context["affected"] = apply_change()
                context["lent_calendar"] = lent_calendar.build_calendar(changed_host, form.first_preview_day)
    return render(request, "web/owners/lending_preview.html", context)


def _render_form_page(request: HttpRequest, host: Host, form: WindowForm) -> HttpResponse:
    published = [
        (window, lent_calendar.describe_gpu_indices(host, window.gpu_uuids or []))
        for window in host_records.windows(host)
    ]
    context = {
        "host": host,
        "form": form,
        "weekdays": WEEKDAYS,
        "hours": range(24),
        "presets": _PRESET_HOURS.items(),
        "windows": published,
    }
    return render(request, "web/owners/lending.html", context)


@login_required
@require_POST
def delete_window(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    window = get_object_or_404(access.windows(user), pk=pk)
    delete = partial(windows.delete, user, window)
    outcome = affected_tasks.apply_if_seen(request, delete, is_wanted=confirmation.is_confirmed(request))
    if not outcome.was_applied:
        noun = "blackout" if window.kind == Window.Kind.BLACKOUT else "window"
        words = {"question": f"Delete this {noun}?", "consequence": f"{window}.", "action": f"Delete the {noun}"}
        return affected_tasks.ask(request, window.host, outcome.affected, **words)
    messages.success(request, "The window is deleted.")
    return redirect("lend_weekly", window.host_id)


@login_required
@require_POST
def accept_suggestion(request: HttpRequest, pk: str) -> HttpResponse:
    host = get_managed_host_or_404(request, pk)
    pattern = request.POST.get("pattern", "")
    gpu_uuids = request.POST.getlist("gpu")
    try:
        window_suggestions.accept(user_of(request), host, pattern, gpu_uuids)
    except Refused as refusal:
        messages.error(request, str(refusal))
        return redirect("dashboard")
    messages.success(request, "Published.")
    return redirect("lend_weekly", pk)
