"""The files that have come back from a task."""

import re

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render

from reservations.api import downloads
from reservations.services.files import output_search, outputs
from reservations.web.borrowers import previews
from reservations.web.borrowers.tasks import own_task
from reservations.web.paging import Page

_PAGE_SIZE = 100
_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})")


@login_required
def browse(request: HttpRequest, pk: str) -> HttpResponse:
    task = own_task(request, pk)
    page = Page(request, output_search.search_outputs(task, request.GET.get("q", "")[:200]), _PAGE_SIZE)
    shown = output_search.find_output(task, request.GET.get("show", "")) or next(iter(page), None)
    context = {"task": task, "page": page, "shown": shown, "preview": shown and previews.of(shown)}
    return render(request, "web/borrowers/results.html", context)


@login_required
def download(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    return downloads.output(own_task(request, pk), path)


@login_required
def download_all(request: HttpRequest, pk: str) -> HttpResponseBase:
    return downloads.all_outputs(own_task(request, pk))


@login_required
def media(request: HttpRequest, pk: str, path: str) -> HttpResponseBase:
    """An image or a video. A player asks for ranges, to seek."""
    output = get_object_or_404(output_search.list_outputs(own_task(request, pk)), path=path)
    if not (content_type := previews.media_type(output)):
        raise Http404
    start, end, status = 0, output.size_bytes, 200
    headers = {"Accept-Ranges": "bytes", "Content-Security-Policy": "sandbox", "Cache-Control": "private, no-cache"}
    if asked := _RANGE.fullmatch(request.headers.get("Range", "")):
        start, end, status = int(asked[1]), min(int(asked[2] or end) + 1, end), 206
        if start >= end:
            return HttpResponse(status=416, headers={"Content-Range": f"bytes */{output.size_bytes}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{output.size_bytes}"
    headers["Content-Length"] = str(end - start)
    return StreamingHttpResponse(outputs.content(output, start, end), content_type, status, headers=headers)
