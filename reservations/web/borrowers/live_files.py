"""The pages and downloads of a running task's files as they are now.

Only the file that is being looked at is fetched from the host, again and again for as long as the page is in view.
"""

from datetime import timedelta

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from gputide.core.limits import MAX_PATH_BYTES
from gputide.core.manifests import Entry
from gputide.core.protocol import MAX_LISTED_LIVE_FILES
from reservations.api import downloads
from reservations.api.authentication import readable_task_or_404
from reservations.models import LiveCopy, State, Task
from reservations.services.base.errors import Refused
from reservations.services.files import live_copies
from reservations.web.borrowers import plots, previews, results
from reservations.web.borrowers.tasks import title_for
from reservations.web.forms import showing_outcome

_FRESH_FOR = timedelta(seconds=4)
_SECONDS_BETWEEN_UPDATES = 5
_SECONDS_BETWEEN_LOOKS_FOR_AN_ANSWER = 1


@login_required
def browse(request: HttpRequest, pk: str) -> HttpResponse:
    """List the files, and preview the one that is asked for, or else the first table."""
    task = readable_task_or_404(request, pk)
    if task.state != State.RUNNING:
        return redirect(reverse("task_results", args=[pk], query=request.GET))
    taken_copies = [copy for copy in live_copies.list_taken(task) if copy.paths is not None]
    files = sorted(live_copies.entries_of(taken_copies[0]), key=lambda file: file.path) if taken_copies else []
    shown = _choose_file(files, request.GET.get("show", ""))
    is_too_large = shown is not None and shown.size_bytes > plots.MAX_BYTES
    wanted_paths = [shown.path] if shown and not is_too_large else []

    copy = next((copy for copy in taken_copies if copy.paths == wanted_paths), None)
    fetched = _find_fetched(copy, wanted_paths) if copy else None
    context = {
        "task": task,
        "title": title_for(request, task),
        "problem": _ask_unless_fresh(task, copy, wanted_paths),
        "copy": copy,
        "files": files,
        "is_list_cut": len(files) >= MAX_LISTED_LIVE_FILES,
        "shown": fetched or shown,
        "is_too_large": is_too_large,
        "preview": previews.of(task, fetched) if fetched else None,
        "every": _SECONDS_BETWEEN_UPDATES if copy else _SECONDS_BETWEEN_LOOKS_FOR_AN_ANSWER,
    }
    return render(request, "web/borrowers/live_files.html", context)


def _choose_file(files: list[Entry], path: str) -> Entry | None:
    asked_for = [file for file in files if file.path == path]
    tables = [file for file in files if previews.is_table(file)]
    return next(iter(asked_for + tables + files), None)


def _find_fetched(copy: LiveCopy, paths: list[str]) -> Entry | None:
    return next((file for file in live_copies.fetched_files(copy) if file.path in paths), None)


def _ask_unless_fresh(task: Task, copy: LiveCopy | None, paths: list[str]) -> str:
    """Return why the host cannot be asked, if that is so."""
    if copy and copy.taken_at and copy.taken_at > timezone.now() - _FRESH_FOR:
        return ""
    if failure := live_copies.find_recent_failure(task, paths):
        return failure
    try:
        live_copies.ask(task, paths)
    except Refused as refusal:
        return str(refusal)
    return ""


@login_required
@require_POST
def fetch(request: HttpRequest, pk: str) -> HttpResponse:
    """Ask for one large file or for all files, and go to a page that waits for them."""
    task = readable_task_or_404(request, pk)
    path = request.POST.get("path", "")[:MAX_PATH_BYTES].replace("\0", "")
    with showing_outcome(request):
        copy = live_copies.ask(task, [path] if path else None)
        return redirect("live_copy", pk, copy.pk)
    return redirect("task", pk)


@login_required
def await_copy(request: HttpRequest, pk: str, copy_id: str) -> HttpResponse:
    task = readable_task_or_404(request, pk)
    copy = _copy_or_404(task, copy_id)
    context = {
        "task": task,
        "title": title_for(request, task),
        "copy": copy,
        "problem": live_copies.find_problem(copy, task),
        "file": _find_fetched(copy, copy.paths) if copy.paths else None,
    }
    return render(request, "web/borrowers/live_copy.html", context)


@login_required
def download_all(request: HttpRequest, pk: str, copy_id: str) -> HttpResponseBase:
    task = readable_task_or_404(request, pk)
    return downloads.zip_file(task, live_copies.fetched_files(_copy_or_404(task, copy_id)))


@login_required
def download(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    task = readable_task_or_404(request, pk)
    return downloads.file(task, _newest_version_or_404(task, path))


@login_required
def media(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    task = readable_task_or_404(request, pk)
    return results.send_media(request, task, _newest_version_or_404(task, path))


def _copy_or_404(task: Task, copy_id: str) -> LiveCopy:
    copy = live_copies.find(task, copy_id)
    if copy is None:
        raise Http404
    return copy


def _newest_version_or_404(task: Task, path: str) -> Entry:
    for copy in live_copies.list_taken(task):
        if file := _find_fetched(copy, [path]):
            return file
    raise Http404
