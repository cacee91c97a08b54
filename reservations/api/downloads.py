"""Responses that carry a task's own bytes. A browser must never take them for a page."""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header

from gputide.core.changes import in_blocks
from reservations.models import Task
from reservations.services.files import logs, output_search, outputs


def log(task: Task, offset: int) -> HttpResponse:
    """`task` was read before the log, so if it says final, nothing follows these bytes."""
    data, next_offset = logs.read(task, offset)
    headers = {"Next-Offset": str(next_offset), "Task-State": task.state, "Task-Final": str(task.final).lower()}
    headers["Task-Reason"] = task.reason
    return HttpResponse(data, content_type="text/plain; charset=utf-8", headers=headers)


def output(task: Task, path: str) -> StreamingHttpResponse:
    found = get_object_or_404(output_search.list_outputs(task), path=path)
    response = _attachment(outputs.content(found), PurePosixPath(path).name, "application/octet-stream")
    response["Content-Length"] = found.size_bytes
    return response


def all_outputs(task: Task) -> StreamingHttpResponse:
    return _attachment(in_blocks(outputs.as_zip(task)), f"{task.pk}.zip", "application/zip")


def tar(files: outputs.Tar) -> StreamingHttpResponse:
    response = _attachment(files.content, "files.tar", "application/x-tar")
    response["Content-Length"] = files.size_bytes
    return response


def sheet(lines: Iterable[str], name: str) -> StreamingHttpResponse:
    return _attachment(map(str.encode, lines), name, "text/csv; charset=utf-8")


def _attachment(content: Iterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    printable = "".join(character if character.isprintable() else "_" for character in name)
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=printable) or ""}
    return StreamingHttpResponse(content, content_type=content_type, headers=headers)
