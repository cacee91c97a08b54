"""Responses that carry a task's own bytes. A browser must never take them for a page."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from wsgiref.util import FileWrapper

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header

from gputide.core.changes import in_blocks
from reservations.models import Task
from reservations.services.files import logs, output_search, outputs

_MAX_CSV_BYTES_IN_MEMORY = 2**20


def log(task: Task, offset: int) -> HttpResponse:
    """Send a task's log from `offset` on.

    The task was read before its log. So if the reply says that it is final, nothing follows these bytes.
    """
    data, next_offset = logs.read(task, offset)
    headers = {
        "Next-Offset": str(next_offset),
        "Task-State": task.state,
        "Task-Final": "true" if task.final else "false",
        "Task-Reason": task.reason,
    }
    return HttpResponse(data, content_type="text/plain; charset=utf-8", headers=headers)


def output_file(task: Task, path: str) -> StreamingHttpResponse:
    output = get_object_or_404(output_search.list_outputs(task), path=path)
    response = _attachment(outputs.content(output), PurePosixPath(path).name, "application/octet-stream")
    response["Content-Length"] = output.size_bytes
    return response


def outputs_zip(task: Task) -> StreamingHttpResponse:
    return _attachment(in_blocks(outputs.as_zip(task)), f"{task.pk}.zip", "application/zip")


def tar(files: outputs.Tar) -> StreamingHttpResponse:
    response = _attachment(files.content, "files.tar", "application/x-tar")
    response["Content-Length"] = files.size_bytes
    return response


def csv_file(lines: Iterable[str], name: str) -> StreamingHttpResponse:
    """The lines are written out first, so that a client that stalls holds no thread and no database cursor."""
    file = tempfile.SpooledTemporaryFile(_MAX_CSV_BYTES_IN_MEMORY)  # noqa: SIM115
    for line in lines:
        file.write(line.encode())
    file.seek(0)
    return _attachment(FileWrapper(file), name, "text/csv; charset=utf-8")


def _attachment(content: Iterator[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    printable_name = "".join(character if character.isprintable() else "_" for character in name)
    disposition = content_disposition_header(as_attachment=True, filename=printable_name)
    headers = {"Content-Disposition": disposition or ""}
    return StreamingHttpResponse(content, content_type=content_type, headers=headers)
