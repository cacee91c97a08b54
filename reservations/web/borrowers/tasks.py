"""The pages of a borrower's tasks."""

from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from gputide.core.units import counted, describe_duration
from reservations import access, longpoll
from reservations.api import downloads
from reservations.api.authentication import readable_task_or_404, user_of
from reservations.models import Task
from reservations.services.agents import sessions
from reservations.services.files import output_search, sharing
from reservations.services.notices import ssh_login
from reservations.services.planning import quotes, wait_causes
from reservations.services.tasks import cancelling, extending, retention, task_records, task_search
from reservations.web import charts, confirmation
from reservations.web.borrowers import previews
from reservations.web.borrowers.task_search import TaskSearchForm
from reservations.web.drawings import TimeBar
from reservations.web.forms import Form, duration_field, posted, showing_outcome
from reservations.web.paging import Page

_PAGE_SIZE = 50
_SHOWN_OUTPUTS = 12
_SHOWN_PICTURES = 4
_SHOWN_EVENTS = 30
_SHOWN_LOG_BYTES = 256 * 1024
_LOG_WAIT_SECONDS = 25
_MAX_OFFSET_DIGITS = 17


class ExtendForm(Form):
    seconds = duration_field(label="More time", required=True, initial="30m")


def get_task_or_404(request: HttpRequest, pk: str) -> Task:
    return get_object_or_404(access.tasks(user_of(request)), pk=pk)


def title_for(request: HttpRequest, task: Task) -> str:
    """A task with no name goes by its command, which only its borrower may see."""
    if task.user_id == user_of(request).pk:
        return str(task)
    return task.name or f"Task {task.pk}"


@login_required
def task_list(request: HttpRequest) -> HttpResponse:
    search_form = TaskSearchForm(request.GET)
    tasks = search_form.search(access.tasks(user_of(request)))
    context = {
        "page": Page(request, tasks, _PAGE_SIZE),
        "search": search_form,
        "has_shared_tasks": access.has_shared_tasks(user_of(request)),
    }
    return render(request, "web/borrowers/tasks.html", context)


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    """Show a task. A POST extends it."""
    task = readable_task_or_404(request, pk) if request.method == "GET" else get_task_or_404(request, pk)
    if task.user_id != user_of(request).pk:
        context = _log_and_results(task) | {"title": title_for(request, task)}
        return render(request, "web/borrowers/shared_task.html", context)
    form = ExtendForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            seconds = form.cleaned_data["seconds"]
            extending.extend(user_of(request), task, seconds)
            messages.success(request, f"Extended by {describe_duration(seconds)}.")
            return redirect("task", pk)
    prediction = task.prediction
    context = _log_and_results(task) | {
        "is_shared": sharing.is_shared(task),
        "has_way_in": sessions.find_obstacle(task) is None,
        "form": form,
        "can_be_extended": not extending.find_obstacle(task),
        "waits_for": wait_causes.explain(task),
        "bar": _time_bar(task),
        "rests_on": quotes.explain_estimate(prediction, resumable=task.runs_in_pieces) if prediction else None,
        "moved": task_records.last_move_notice(task),
        "attempts": task_records.attempts(task),
        "login": ssh_login.login(task),
        "events": task_records.events(task)[:_SHOWN_EVENTS],
    }
    return render(request, "web/borrowers/task.html", context)


def _log_and_results(task: Task) -> dict[str, Any]:
    outputs = list(output_search.list_outputs(task)[:_SHOWN_OUTPUTS])
    pictures = [output for output in outputs if previews.kind(output) == "image"]
    return {
        "task": task,
        "outputs": outputs,
        "pictures": pictures[:_SHOWN_PICTURES],
        "output_count": output_search.count_outputs(task),
        "empty_log_words": "The log has been deleted." if task.files_deleted_at else "It printed nothing.",
        "log_offset": max(0, task.log_bytes - _SHOWN_LOG_BYTES),
    }


def _time_bar(task: Task) -> TimeBar | None:
    reservation = task.reservation
    if reservation is None:
        return None
    if task.final and not reservation.started_at:
        return None
    start = reservation.started_at or reservation.starts_at
    likely_end = task.expected_end
    if task.ended_at and task.prediction:
        likely_end = task.prediction.expected_end(start)  # Show what was predicted, beside what it took.
    reached = None
    if reservation.started_at:
        reached = reservation.ended_at or timezone.now()
    return TimeBar(start=start, likely_end=likely_end, reserved_until=reservation.reserved_until, reached=reached)


@login_required
def log(request: HttpRequest, pk: str) -> HttpResponse:
    """Send the whole log so far. With an `offset`, send what follows it, and wait if there is nothing yet."""
    task = readable_task_or_404(request, pk)
    offset_text = request.GET.get("offset", "")
    is_valid_offset = offset_text.isdecimal() and len(offset_text) <= _MAX_OFFSET_DIGITS
    response = downloads.log(task, int(offset_text) if is_valid_offset else 0)
    if offset_text and not response.content and not task.final:
        longpoll.defer(response, task.log_channel, _LOG_WAIT_SECONDS)
    return response


@login_required
def telemetry(request: HttpRequest, pk: str) -> JsonResponse:
    """Send the readings of the latest attempt's GPUs, but only for the time in which the task had them."""
    attempt = task_records.last_started_attempt(get_task_or_404(request, pk))
    now = timezone.now()
    if attempt is None or attempt.started_at is None:
        return charts.readings_response([], now, now)
    end = attempt.ended_at or min(now, attempt.kill_by)
    return charts.readings_response(task_records.reserved_gpus(attempt), attempt.started_at, end)


@login_required
@require_POST
def cancel(request: HttpRequest, pk: str) -> HttpResponse:
    task = get_task_or_404(request, pk)
    if not confirmation.is_confirmed(request) and not task.final:
        return _ask_before_cancelling(request, task)
    with showing_outcome(request):
        cancelling.cancel(user_of(request), task)
    return redirect("task", pk)


def _ask_before_cancelling(request: HttpRequest, task: Task) -> HttpResponse:
    if task.is_hold:
        consequence = "Its GPUs go to whoever waits for them."
    elif task.pause_id:
        consequence = "Its paused processes are ended, and work that it has not saved is lost. Its log and files stay."
    elif task.state in task_search.WAITING_STATES:
        consequence = "It loses its place in the queue. You can run it again later."
    else:
        consequence = "It is stopped, and work that it has not saved is lost. Its log and files come back."
    action = "Give it back" if task.is_hold else f"Cancel the {task.noun.lower()}"
    back = reverse("task", args=[task.pk])
    return confirmation.ask(request, question=f"{action}?", consequence=consequence, action=action, back=back)


@login_required
@require_POST
def act_on_chosen(request: HttpRequest) -> HttpResponse:
    """Cancel the ticked tasks or delete their files, once the user has confirmed it on a second page."""
    task_ids = [task_id for task_id in request.POST.getlist("ids") if task_id.isalnum()]
    tasks = access.tasks_with_ids(user_of(request), task_ids)
    list_url = reverse("tasks", query=request.GET)
    if not confirmation.is_confirmed(request):
        return _ask_to_confirm(request, tasks, list_url)
    if "cancel" in request.POST:
        cancelled = cancelling.cancel_all(user_of(request), tasks)
        messages.success(request, f"Cancelled {counted(len(cancelled), 'task')}.")
    else:
        _delete_files(request, tasks)
    return redirect(list_url)


def _ask_to_confirm(request: HttpRequest, tasks: QuerySet[Task], list_url: str) -> HttpResponse:
    if "cancel" in request.POST:
        return render(request, "web/borrowers/cancel.html", {"chosen": task_search.unended(tasks), "back": list_url})
    return render(request, "web/borrowers/delete_files.html", {"chosen": tasks, "back": list_url})


def _delete_files(request: HttpRequest, tasks: QuerySet[Task]) -> None:
    deleted_count = 0
    for task in tasks:
        with showing_outcome(request):
            retention.delete_files(user_of(request), task)
            deleted_count += 1
    messages.success(request, f"Deleted the files of {counted(deleted_count, 'task')}.")
