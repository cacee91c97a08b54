"""Publishing windows. A change is saved from its preview, so its owner has always seen what it does."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from gputide.core.instants import WEEKDAYS
from reservations import access
from reservations.api.authentication import user_of
from reservations.services.attempts import displacement
from reservations.services.base.errors import Refused
from reservations.services.hosts import host_records, window_suggestions, windows
from reservations.web.owners import lent_calendar
from reservations.web.owners.hosts import ask, is_agreed, managed
from reservations.web.owners.lending_forms import WindowForm

_PRESETS = {
    "Nights and weekends": "Mon-Sun 19:00-08:00; Sat-Sun",
    "Nights": "Mon-Sun 19:00-08:00",
    "Always": "always",
    "Clear": "",
}


@login_required
def lend(request: HttpRequest, pk: str, form_class: type[WindowForm]) -> HttpResponse:
    """A POST is answered with the preview alone, so the form stays as it was typed, with its file."""
    host = managed(request, pk)
    form = form_class(request, host)
    context: dict[str, object] = {"host": host, "form": form}
    if not form.is_bound:
        numbers = {gpu.uuid: str(gpu.index) for gpu in host.gpus.all()}
        rows = [(w, ", ".join(map(numbers.__getitem__, w.gpu_uuids or ()))) for w in host_records.windows(host)]
        grid = {"weekdays": WEEKDAYS, "hours": range(24), "presets": _PRESETS.items()}
        return render(request, "web/owners/lending.html", context | grid | {"windows": rows})
    if form.is_valid():
        with form.showing_refusals():
            change = form.prepare()
            with displacement.changing(pk, dry_run=True) as changed:
                affected = change()
                context |= {"affected": affected, "outlook": lent_calendar.of(changed, form.first_day)}
            if "save" in request.POST and is_agreed(request, affected):
                change()
                messages.success(request, "Published.")
                return HttpResponse(headers={"HX-Redirect": request.path})
    return render(request, "web/owners/lending_preview.html", context)


@login_required
@require_POST
def delete_window(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    window = get_object_or_404(access.windows(user), pk=pk)
    if not is_agreed(request, affected := windows.delete(user, window, dry_run=True)):
        return ask(request, window.host, affected, "Delete the window")
    windows.delete(user, window)
    messages.success(request, "The window is deleted.")
    return redirect("lend_weekly", window.host_id)


@login_required
@require_POST
def accept_suggestion(request: HttpRequest, pk: str) -> HttpResponse:
    host = managed(request, pk)
    try:
        window_suggestions.accept(user_of(request), host, request.POST.get("pattern", ""), request.POST.getlist("gpu"))
    except Refused as refusal:
        messages.error(request, str(refusal))
        return redirect("dashboard")
    messages.success(request, "Published.")
    return redirect("lend_weekly", pk)
