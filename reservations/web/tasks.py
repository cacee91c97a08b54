"""A borrower's tasks."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from gputide.core.errors import GputideError
from gputide.core.units import describe_duration, parse_duration
from reservations import access, longpoll
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.models import Task
from reservations.services import extending, quotes, ssh, tasks

_PAGE_SIZE = 50
_SHOWN_OUTPUTS = 200
_SHOWN_LOG_BYTES = 256 * 1024
_LOG_WAIT_SECONDS = 25


def _task(request: HttpRequest, pk: str) -> Task:
    return get_object_or_404(access.tasks(user_of(request)), pk=pk)


@login_required
def task_list(request: HttpRequest) -> HttpResponse:
    pages = Paginator(access.tasks(user_of(request)).filter(parent=None).order_by("-created_at"), _PAGE_SIZE)
    return render(request, "web/tasks.html", {"page": pages.get_page(request.GET.get("page"))})


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    task = _task(request, pk)
    context = {
        "task": task,
        "rests_on": task.prediction and quotes.rests_on(task.prediction, resumable=task.resumable),
        "login": ssh.login(task),
        "outputs": task.outputs.order_by("path")[:_SHOWN_OUTPUTS],
        "output_count": task.outputs.count(),
        "events": task.events.all()[:50],
        "log_offset": max(0, task.log_bytes - _SHOWN_LOG_BYTES),
    }
    return render(request, "web/task.html", context)


@login_required
def log(request: HttpRequest, pk: str) -> HttpResponse:
    """With an offset, it waits for more. Without one, it is the whole log so far."""
    task, offset = _task(request, pk), request.GET.get("offset", "")
    response = downloads.log(task, int(offset) if offset.isdecimal() and len(offset) < 18 else 0)
    if offset and not response.content and not task.final:
        longpoll.hold(response, task.log_channel, _LOG_WAIT_SECONDS)
    return response


@login_required
def output(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    return downloads.output(_task(request, pk), path)


@login_required
def all_outputs(request: HttpRequest, pk: str) -> HttpResponseBase:
    return downloads.all_outputs(_task(request, pk))


@login_required
@require_POST
def cancel(request: HttpRequest, pk: str) -> HttpResponse:
    try:
        tasks.cancel(user_of(request), _task(request, pk))
    except GputideError as error:
        messages.error(request, str(error))
    return redirect("task", pk)


@login_required
@require_POST
def extend(request: HttpRequest, pk: str) -> HttpResponse:
    task = _task(request, pk)
    try:
        seconds = parse_duration(request.POST.get("time", ""))
        extending.extend(user_of(request), task, seconds)
        messages.success(request, f"Extended by {describe_duration(seconds)}.")
    except GputideError as error:
        messages.error(request, str(error))
    return redirect("task", pk)
