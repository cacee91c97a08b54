"""The pages and downloads of the files that have come back from a task."""

import re

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from gputide.core.limits import MAX_PATH_BYTES
from gputide.core.paths import NAME
from reservations import access
from reservations.api import downloads
from reservations.api.authentication import readable_task_or_404, user_of
from reservations.models import Task
from reservations.services.files import datasets, output_search, result_datasets
from reservations.services.store import readers
from reservations.web.borrowers import previews
from reservations.web.borrowers.tasks import get_task_or_404, title_for
from reservations.web.forms import MAX_SEARCH_LENGTH, Form, posted
from reservations.web.paging import Page

_PAGE_SIZE = 100
_BYTE_RANGE = re.compile(r"bytes=(?P<first>\d{1,18})-(?P<last>\d{0,18})")


class DatasetForm(Form):
    name = forms.RegexField(
        NAME,
        label="Name",
        strip=True,
        help_text="Tasks find it in /data under this name.",
        error_messages={"invalid": "Use letters, digits, dots, hyphens and underscores."},
    )
    path = forms.CharField(
        label="Only this folder", required=False, max_length=MAX_PATH_BYTES, help_text="If empty, all results are kept."
    )
    replaces = forms.BooleanField(label="Replace a data set of mine with that name", required=False)


@login_required
def keep_as_dataset(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    task = get_task_or_404(request, pk)
    form = DatasetForm(posted(request))
    if form.is_valid():
        name = form.cleaned_data["name"]
        if access.has_own_dataset(user, name) and not form.cleaned_data["replaces"]:
            form.add_error("name", "You have a data set with that name already.")
        else:
            with form.showing_refusals():
                datasets.put(user, name, result_datasets.as_folder(task, form.cleaned_data["path"]))
                messages.success(request, f"Kept as the data set {name}. You can choose it when you book a task.")
                return redirect("task_results", pk)
    return render(request, "web/borrowers/keep_results.html", {"task": task, "form": form})


@login_required
def browse(request: HttpRequest, pk: str) -> HttpResponse:
    """List the files, and preview the one that is asked for, or else the first."""
    task = readable_task_or_404(request, pk)
    search_text = request.GET.get("q", "")[:MAX_SEARCH_LENGTH]
    page = Page(request, output_search.search_outputs(task, search_text), _PAGE_SIZE)
    shown_output = output_search.find_output(task, request.GET.get("show", ""))
    if shown_output is None and page.rows:
        shown_output = page.rows[0]
    preview = previews.of(task, shown_output) if shown_output else None
    context = {"task": task, "title": title_for(request, task), "page": page, "shown": shown_output, "preview": preview}
    return render(request, "web/borrowers/results.html", context)


@login_required
def download(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    return downloads.output_file(readable_task_or_404(request, pk), path)


@login_required
def download_all(request: HttpRequest, pk: str) -> HttpResponseBase:
    return downloads.outputs_zip(readable_task_or_404(request, pk))


@login_required
def media(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    task = readable_task_or_404(request, pk)
    return send_media(request, task, get_object_or_404(output_search.list_outputs(task), path=path))


def send_media(request: HttpRequest, task: Task, output: previews.File) -> HttpResponseBase:
    """Send an image or a video, or the range of it that a player asks for in order to seek."""
    content_type = previews.media_type(output)
    if not content_type:
        raise Http404
    headers = {"Accept-Ranges": "bytes", "Content-Security-Policy": "sandbox", "Cache-Control": "private, no-cache"}
    start = 0
    end = output.size_bytes
    byte_range = _BYTE_RANGE.fullmatch(request.headers.get("Range", ""))
    if byte_range:
        start = int(byte_range["first"])
        if byte_range["last"]:
            end = min(end, int(byte_range["last"]) + 1)
        if start >= end:
            return HttpResponse(status=416, headers={"Content-Range": f"bytes */{output.size_bytes}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{output.size_bytes}"
    headers["Content-Length"] = str(end - start)
    content = readers.download(task.user_id, output.sha256, start, end)
    return StreamingHttpResponse(content, content_type=content_type, status=206 if byte_range else 200, headers=headers)
