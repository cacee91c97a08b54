"""A borrower's tasks."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from gputide.core.units import counted, describe_duration
from reservations import access, longpoll
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.models import Task
from reservations.services.files import output_search
from reservations.services.notices import ssh_login
from reservations.services.planning import quotes
from reservations.services.tasks import cancelling, extending, retention, task_records, task_search
from reservations.web import charts
from reservations.web.borrowers import previews
from reservations.web.borrowers.task_search import TaskSearch
from reservations.web.drawings import TimeBar
from reservations.web.forms import Form, duration_field, posted, telling
from reservations.web.paging import Page

_PAGE_SIZE = 50
_SHOWN_OUTPUTS, _SHOWN_PICTURES = 12, 4
_SHOWN_LOG_BYTES = 256 * 1024
_LOG_WAIT_SECONDS = 25


class ExtendForm(Form):
    seconds = duration_field(label="More time", required=True, initial="30m")


def own_task(request: HttpRequest, pk: str) -> Task:
    return get_object_or_404(access.tasks(user_of(request)), pk=pk)


@login_required
def task_list(request: HttpRequest) -> HttpResponse:
    search = TaskSearch(request.GET)
    page = Page(request, search.narrow(access.tasks(user_of(request))), _PAGE_SIZE)
    return render(request, "web/borrowers/tasks.html", {"page": page, "search": search})


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    """A POST extends it."""
    task, form = own_task(request, pk), ExtendForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            extending.extend(user_of(request), task, form.cleaned_data["seconds"])
            messages.success(request, f"Extended by {describe_duration(form.cleaned_data['seconds'])}.")
            return redirect("task", pk)
    outputs = list(output_search.list_outputs(task)[:_SHOWN_OUTPUTS])
    context = {
        "task": task,
        "form": form,
        "bar": _bar(task),
        "rests_on": task.prediction and quotes.rests_on(task.prediction, resumable=task.timing.resumable),
        "moved": task_records.last_move_notice(task),
        "attempts": task_records.attempts(task),
        "login": ssh_login.login(task),
        "outputs": outputs,
        "pictures": [output for output in outputs if previews.kind(output) == "image"][:_SHOWN_PICTURES],
        "output_count": output_search.count_outputs(task),
        "events": task_records.events(task)[:30],
        "log_offset": max(0, task.log_bytes - _SHOWN_LOG_BYTES),
    }
    return render(request, "web/borrowers/task.html", context)


def _bar(task: Task) -> TimeBar | None:
    if (reservation := task.reservation) is None or (task.final and not reservation.started_at):
        return None
    start = reservation.started_at or reservation.starts_at
    predicted = task.prediction.expected_end(start) if task.prediction else None
    reached = reservation.started_at and (reservation.ended_at or timezone.now())
    return TimeBar(start, predicted if task.ended_at else task.expected_end, reservation.reserved_until, reached)


@login_required
def log(request: HttpRequest, pk: str) -> HttpResponse:
    """With an offset, it waits for more. Without one, it is the whole log so far."""
    task, offset = own_task(request, pk), request.GET.get("offset", "")
    response = downloads.log(task, int(offset) if offset.isdecimal() and len(offset) < 18 else 0)
    if offset and not response.content and not task.final:
        longpoll.hold(response, task.log_channel, _LOG_WAIT_SECONDS)
    return response


@login_required
def telemetry(request: HttpRequest, pk: str) -> JsonResponse:
    """Of its latest attempt's GPUs, and only while it had them."""
    attempt = task_records.last_started_attempt(own_task(request, pk))
    now = timezone.now()
    if attempt is None or attempt.started_at is None:
        return charts.readings([], now, now)
    gpus = task_records.reserved_gpus(attempt)
    return charts.readings(gpus, attempt.started_at, attempt.ended_at or min(now, attempt.kill_by))


@login_required
@require_POST
def cancel(request: HttpRequest, pk: str) -> HttpResponse:
    with telling(request):
        cancelling.cancel(user_of(request), own_task(request, pk))
    return redirect("task", pk)


@login_required
@require_POST
def act_on_chosen(request: HttpRequest) -> HttpResponse:
    """Only after a second page has asked."""
    user, ids = user_of(request), [pk for pk in request.POST.getlist("ids") if pk.isalnum()]
    chosen, back = access.tasks_with_ids(user, ids), reverse("tasks", query=request.GET)
    if "confirmed" not in request.POST:
        page, asked = ("cancel", task_search.unended(chosen)) if "cancel" in request.POST else ("delete_files", chosen)
        return render(request, f"web/borrowers/{page}.html", {"chosen": asked, "back": back})
    if "cancel" in request.POST:
        messages.success(request, f"Cancelled {counted(len(cancelling.cancel_all(user, chosen)), 'task')}.")
    else:
        deleted = []
        for task in chosen:
            with telling(request):
                deleted.append(retention.delete_files(user, task))
        messages.success(request, f"Deleted the files of {counted(len(deleted), 'task')}.")
    return redirect(back)
