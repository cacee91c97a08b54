"""The booking page, its quote, and the files that it sends."""

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from rest_framework.authentication import SessionAuthentication

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.upload_views import UploadViewSet
from reservations.services.hosts import host_search
from reservations.services.planning import quotes
from reservations.services.planning.quotes import Offer
from reservations.services.tasks import submission, templates
from reservations.web.borrowers import command_line
from reservations.web.borrowers.booking_forms import BookingForm, CommandForm, HoldForm, TemplateForm
from reservations.web.drawings import TimeBar
from reservations.web.filters import when

_AS_A_PAGE = {"authentication_classes": [SessionAuthentication], "schema": None}
_NOTICEABLE = 1.1

begin_upload = login_required(UploadViewSet.as_view({"post": "create"}, **_AS_A_PAGE))
send_chunk = login_required(UploadViewSet.as_view({"put": "update"}, **_AS_A_PAGE))


def _form(request: HttpRequest) -> BookingForm:
    earlier, name, is_hold = None, request.GET.get("template"), "hold" in request.GET
    if "again" in request.GET:
        earlier = get_object_or_404(access.tasks(user_of(request)), pk=request.GET["again"])
        name, is_hold = earlier.program.template, earlier.is_hold
    if not name:
        return (HoldForm if is_hold else CommandForm)(request, earlier)
    if (template := templates.available().get(name)) is None:
        raise Http404
    return TemplateForm(request, earlier, template)


@login_required
def book(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), _form(request)
    if form.is_valid():
        with form.showing_refusals():
            return redirect("task", submission.submit(form.draft()).pk)
    hosts = access.hosts(user)
    context = {
        "form": form,
        "templates": templates.available().values(),
        "gpu_models": host_search.gpu_models(host_search.all_gpus(hosts)),
        "may_hold": host_search.may_hold_any(user, hosts),
    }
    return render(request, "web/borrowers/book.html", context)


@login_required
@require_POST
def quote(request: HttpRequest) -> HttpResponse:
    form, context = _form(request), {}
    if form.is_valid():
        with form.showing_refusals():
            draft = form.draft()
            found = quotes.quote(draft.task)
            best = found.offer
            context = {
                "quote": found,
                "notes": draft.notes,
                "bar": best and TimeBar(best.planned_start, best.expected_end, best.reserved_until),
                "starts": best and _starts(best),
                "alternatives": [(offer, _compared(offer, best), _starts(offer)) for offer in found.alternatives],
                "command_line": command_line.of(form, draft.task),
            }
    return render(request, "web/borrowers/quote.html", {"form": form, **context})


def _starts(offer: Offer) -> str:
    return "now" if offer.planned_start <= timezone.now() else when(offer.planned_start)


def _compared(offer: Offer, best: Offer | None) -> str:
    """Only a prediction for both can say that one is faster."""
    own, other = offer.prediction.expected_seconds, best and best.prediction.expected_seconds
    if own and other and max(own / other, other / own) > _NOTICEABLE:
        return "A faster GPU" if own < other else "A slower GPU"
    return "Another GPU" if best else "Starting"
