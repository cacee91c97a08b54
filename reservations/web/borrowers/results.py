"""The pages and downloads of the files that have come back from a task."""

import re

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render

from reservations.api import downloads
from reservations.services.files import output_search, outputs
from reservations.web.borrowers import previews
from reservations.web.borrowers.tasks import get_task_or_404
from reservations.web.forms import MAX_SEARCH_LENGTH
from reservations.web.paging import Page

_PAGE_SIZE = 100
_BYTE_RANGE = re.compile(r"bytes=(?P<first>\d{1,18})-(?P<last>\d{0,18})")


@login_required
def browse(request: HttpRequest, pk: str) -> HttpResponse:
    """List the files, and preview the one that is asked for, or else the first."""
    task = get_task_or_404(request, pk)
    search_text = request.GET.get("q", "")[:MAX_SEARCH_LENGTH]
    page = Page(request, output_search.search_outputs(task, search_text), _PAGE_SIZE)
    shown_output = output_search.find_output(task, request.GET.get("show", ""))
    if shown_output is None and page.rows:
        shown_output = page.rows[0]
    preview = previews.of(shown_output) if shown_output else None
    context = {"task": task, "page": page, "shown": shown_output, "preview": preview}
    return render(request, "web/borrowers/results.html", context)


@login_required
def download(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    return downloads.output_file(get_task_or_404(request, pk), path)


@login_required
def download_all(request: HttpRequest, pk: str) -> HttpResponseBase:
    return downloads.outputs_zip(get_task_or_404(request, pk))


@login_required
def media(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    """Send an image or a video, or the range of it that a player asks for in order to seek."""
    task = get_task_or_404(request, pk)
    output = get_object_or_404(output_search.list_outputs(task), path=path)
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
    content = outputs.content(output, start, end)
    return StreamingHttpResponse(content, content_type=content_type, status=206 if byte_range else 200, headers=headers)
