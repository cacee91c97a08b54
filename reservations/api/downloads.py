"""Responses that carry a task's own bytes. A browser must never take them for a page."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from wsgiref.util import FileWrapper

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header

from gputide.core import manifests
from gputide.core.manifests import Entry
from gputide.core.streams import BLOCK_BYTES
from reservations.models import Output, Task
from reservations.services.files import logs, output_search, outputs, tars
from reservations.services.store import readers
from reservations.services.store.readers import Download

MANIFEST_TYPE = "application/x-ndjson"
_MAX_BYTES_IN_MEMORY = 2**20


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
    return file(task, get_object_or_404(output_search.list_outputs(task), path=path))


def file(task: Task, stored: Output | Entry) -> StreamingHttpResponse:
    content = readers.download(task.user_id, stored.sha256)
    response = attachment(content, PurePosixPath(stored.path).name, "application/octet-stream")
    response["Content-Length"] = stored.size_bytes
    return response


def outputs_zip(task: Task) -> StreamingHttpResponse:
    return zip_file(task, list(outputs.file_entries(task)))


def zip_file(task: Task, files: Sequence[Entry]) -> StreamingHttpResponse:
    content = outputs.as_zip(task.user_id, files, modified_at=task.ended_at or task.created_at)
    return attachment(content, f"{task.pk}.zip", "application/zip")


def tar(task: Task, entries: Sequence[Entry]) -> StreamingHttpResponse:
    response = attachment(outputs.as_tar(task.user_id, entries), "files.tar", "application/x-tar")
    response["Content-Length"] = tars.size_bytes(entries)
    return response


def manifest(entries: Iterable[Entry]) -> StreamingHttpResponse:
    file = _spooled(manifests.encode([entry]) for entry in entries)
    return attachment(file, "manifest", MANIFEST_TYPE)


def bundle(content: Download) -> StreamingHttpResponse:
    return attachment(content, "bundle", "application/octet-stream")


def csv_file(lines: Iterable[str], name: str) -> StreamingHttpResponse:
    return attachment(_spooled(line.encode() for line in lines), name, "text/csv; charset=utf-8")


def _spooled(lines: Iterable[bytes]) -> FileWrapper:
    """Write lines out before they are sent, so that a client that stalls holds no thread and no database cursor."""
    file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
    for line in lines:
        file.write(line)
    file.seek(0)
    return FileWrapper(file, BLOCK_BYTES)


def attachment(content: Iterable[bytes], name: str, content_type: str) -> StreamingHttpResponse:
    printable_name = "".join(character if character.isprintable() else "_" for character in name)
    disposition = content_disposition_header(as_attachment=True, filename=printable_name)
    headers = {"Content-Disposition": disposition or ""}
    return StreamingHttpResponse(content, content_type=content_type, headers=headers)
