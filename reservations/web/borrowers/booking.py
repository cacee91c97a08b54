"""The booking page, its live quote, and the routes through which it uploads files."""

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

# The page uploads through the API's own views. Here they accept a session, and are left out of the API's schema.
_UPLOAD_VIEW_OPTIONS = {"authentication_classes": [SessionAuthentication], "schema": None}
_NOTICEABLE_SPEED_RATIO = 1.1

begin_upload = login_required(UploadViewSet.as_view({"post": "create"}, **_UPLOAD_VIEW_OPTIONS))
send_chunk = login_required(UploadViewSet.as_view({"put": "update"}, **_UPLOAD_VIEW_OPTIONS))


@login_required
def book(request: HttpRequest) -> HttpResponse:
    form = _make_form(request)
    if form.is_valid():
        with form.showing_refusals():
            task = submission.submit(form.draft())
            return redirect("task", task.pk)
    user = user_of(request)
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
    form = _make_form(request)
    context: dict[str, object] = {"form": form}
    if form.is_valid():
        with form.showing_refusals():
            context |= _quote_context(form)
    return render(request, "web/borrowers/quote.html", context)


def _make_form(request: HttpRequest) -> BookingForm:
    """Make the form for a command, a hold or a template. With `?again`, the earlier task decides which."""
    if "again" in request.GET:
        earlier_task = get_object_or_404(access.tasks(user_of(request)), pk=request.GET["again"])
        template_name = earlier_task.program.template
        is_hold = earlier_task.is_hold
    else:
        earlier_task = None
        template_name = request.GET.get("template", "")
        is_hold = "hold" in request.GET
    if template_name:
        template = templates.available().get(template_name)
        if template is None:
            raise Http404
        return TemplateForm(request, earlier_task, template)
    if is_hold:
        return HoldForm(request, earlier_task)
    return CommandForm(request, earlier_task)


def _quote_context(form: BookingForm) -> dict[str, object]:
    draft = form.draft()
    task_quote = quotes.quote(draft.task)
    best_offer = task_quote.offer
    alternatives = [
        (offer, _describe_difference(offer, best_offer), _describe_start(offer)) for offer in task_quote.alternatives
    ]
    context: dict[str, object] = {
        "quote": task_quote,
        "notes": draft.notes,
        "alternatives": alternatives,
        "command_line": command_line.write_command(form, draft.task),
    }
    if best_offer:
        context["bar"] = TimeBar(best_offer.planned_start, best_offer.expected_end, best_offer.reserved_until)
        context["starts"] = _describe_start(best_offer)
    return context


def _describe_start(offer: Offer) -> str:
    return "now" if offer.planned_start <= timezone.now() else when(offer.planned_start)


def _describe_difference(offer: Offer, best_offer: Offer | None) -> str:
    """Return the heading of an alternative. It is called faster or slower only if both offers have a prediction."""
    if best_offer is None:
        return "Starting"
    seconds = offer.prediction.expected_seconds
    best_seconds = best_offer.prediction.expected_seconds
    if seconds and best_seconds:
        if best_seconds / seconds > _NOTICEABLE_SPEED_RATIO:
            return "A faster GPU"
        if seconds / best_seconds > _NOTICEABLE_SPEED_RATIO:
            return "A slower GPU"
    return "Another GPU"
