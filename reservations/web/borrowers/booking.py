"""The booking page, its live quote, and the routes through which it uploads files."""

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from rest_framework.authentication import SessionAuthentication

from gputide.core.errors import shown
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.files.uploads import UploadViewSet
from reservations.messages import Message
from reservations.models import Task
from reservations.services.hosts import host_search
from reservations.services.planning import quotes
from reservations.services.tasks import submission, templates
from reservations.web import confirmation
from reservations.web.borrowers import quote_panel
from reservations.web.borrowers.booking_forms import BookingForm, HoldForm
from reservations.web.borrowers.program_forms import CommandForm, TemplateForm
from reservations.web.filters import in_words

# The page uploads through the API's own views. Here they accept a session, and are left out of the API's schema.
_UPLOAD_VIEW_OPTIONS = {"authentication_classes": [SessionAuthentication], "schema": None}

begin_upload = login_required(UploadViewSet.as_view({"post": "create"}, **_UPLOAD_VIEW_OPTIONS))
send_chunk = login_required(UploadViewSet.as_view({"put": "update"}, **_UPLOAD_VIEW_OPTIONS))


@login_required
def book(request: HttpRequest) -> HttpResponse:
    form = _make_form(request)
    if form.is_valid() and "change" not in request.POST:
        with form.showing_refusals():
            draft = form.draft()
            if not confirmation.is_confirmed(request) and (cause := _find_cause_of_waiting(draft.task)):
                return _ask_to_queue(request, cause, draft.task)
            task = submission.submit(draft)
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


def _find_cause_of_waiting(task: Task) -> Message | None:
    """Say why a task would be accepted with no place. Return None if it would get a place, or would be refused."""
    if task.standby or task.timing.start_at:
        return None
    task_quote = quotes.quote(task)
    return task_quote.message if task_quote.runnable and not task_quote.fits else None


def _ask_to_queue(request: HttpRequest, cause: Message, task: Task) -> HttpResponse:
    if task.timing.deadline:
        outlook = "Unless that changes, it would only wait, and fail at its deadline."
    else:
        outlook = "It would wait, with no promised start."
    return confirmation.ask(
        request,
        "web/borrowers/queue_anyway.html",
        question="It does not fit now. Queue it anyway?",
        consequence=f"{in_words(cause)} {outlook}",
        action="Queue it anyway",
    )


@login_required
@require_POST
def quote(request: HttpRequest) -> HttpResponse:
    form = _make_form(request)
    context: dict[str, object] = {"form": form}
    if form.is_valid():
        with form.showing_refusals():
            context |= quote_panel.build_context(form)
    return render(request, "web/borrowers/quote.html", context)


def _make_form(request: HttpRequest) -> BookingForm:
    """Make the form for a command, a hold or a template. With `?again`, the earlier task decides which.

    If its template has been deleted, the form is for a command, unless another template is chosen.
    """
    available_templates = templates.available()
    template_name = request.GET.get("template", "")
    earlier_task = None
    is_hold = "hold" in request.GET
    if "again" in request.GET:
        earlier_task = get_object_or_404(access.tasks(user_of(request)), pk=request.GET["again"])
        is_hold = earlier_task.is_hold
        if earlier_task.program.template in available_templates or not earlier_task.program.template:
            template_name = earlier_task.program.template
    if template_name:
        if template_name not in available_templates:
            return _form_for_missing_template(request, template_name)
        return TemplateForm(request, earlier_task, available_templates[template_name])
    if is_hold:
        return HoldForm(request, earlier_task)
    return CommandForm(request, earlier_task)


def _form_for_missing_template(request: HttpRequest, template_name: str) -> BookingForm:
    """A form that was open while its template was deleted keeps its files and its options, for a command."""
    if request.method != "POST":
        raise Http404
    form = CommandForm(request, None)
    if not form.data.get("command"):
        form.add_error(None, f"The template {shown(template_name)} has been deleted. Give a command instead.")
    return form
