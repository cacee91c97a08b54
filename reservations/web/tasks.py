"""A borrower's tasks."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from gputide.core.errors import GputideError
from gputide.core.units import counted, describe_duration, parse_duration
from reservations import access, longpoll
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.task_body import TaskBodySerializer
from reservations.models import Task
from reservations.services import drafts, extending, quotes, reruns, retention, ssh, tasks
from reservations.web.forms import Form
from reservations.web.task_search import TaskSearch

_PAGE_SIZE = 50
_SHOWN_OUTPUTS = 200
_SHOWN_LOG_BYTES = 256 * 1024
_LOG_WAIT_SECONDS = 25


def _task(request: HttpRequest, pk: str) -> Task:
    return get_object_or_404(access.tasks(user_of(request)), pk=pk)


@login_required
def task_list(request: HttpRequest) -> HttpResponse:
    search = TaskSearch(request.GET)
    pages = Paginator(search.narrow(access.tasks(user_of(request))), _PAGE_SIZE)
    return render(request, "web/tasks.html", {"page": pages.get_page(request.GET.get("page")), "search": search})


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    task = _task(request, pk)
    context = {
        "task": task,
        "rests_on": task.prediction and quotes.rests_on(task.prediction, resumable=task.resumable),
        "attempts": task.reservations.exclude(attempt=None).select_related("host").order_by("attempt"),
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


@login_required
@require_POST
def cancel_chosen(request: HttpRequest) -> HttpResponse:
    chosen = access.tasks(user_of(request)).filter(pk__in=[pk for pk in request.POST.getlist("ids") if pk.isalnum()])
    messages.success(request, f"Cancelled {counted(len(tasks.cancel_all(user_of(request), chosen)), 'task')}.")
    return redirect(reverse("tasks", query=request.GET))


@login_required
@require_POST
def rerun(request: HttpRequest, pk: str) -> HttpResponse:
    task, form = _task(request, pk), Form({})
    form.full_clean()
    with form.showing_refusals():
        draft = drafts.draft(user_of(request), **validated(TaskBodySerializer, reruns.body(task, {}), request))
        return redirect("task", tasks.submit(reruns.link(task, draft)).pk)
    messages.error(request, " ".join(map(str, form.non_field_errors())))
    return redirect("task", pk)


@login_required
def delete_files(request: HttpRequest, pk: str) -> HttpResponse:
    task, form = _task(request, pk), Form(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with form.showing_refusals():
            retention.delete_files(user_of(request), task)
            messages.success(request, "Its files are deleted.")
            return redirect("task", pk)
    return render(request, "web/delete_files.html", {"task": task, "form": form})
