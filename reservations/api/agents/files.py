"""The routes by which an agent fetches a task's files, and returns what the task has changed."""

from typing import cast, get_args

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from gputide.core import manifests, protocol
from gputide.core.errors import InputError
from reservations.api import downloads
from reservations.api.agents.common import agent_route, query_number, read_message, reply, serving_agent_required
from reservations.api.parsing import body_as_file, content_length
from reservations.models import Host
from reservations.services.files import host_access, host_contents, live_copies, outputs, results
from reservations.services.store import readers


@agent_route("POST")
@serving_agent_required
def input_contents(request: HttpRequest, host: Host, token: str, upload_id: str) -> StreamingHttpResponse:
    upload = host_access.input_of_attempt(host.pk, token, upload_id)
    wanted = read_message(request, protocol.WantedContents)
    contents = host_access.select_of_input(upload, wanted)
    return downloads.bundle(readers.download_bundle(upload.user_id, contents, wanted.offset))


@agent_route("GET")
@serving_agent_required
def saved_changes(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """List what the earlier pieces of a resumable task have saved."""
    task = host_access.task_of_attempt(host.pk, token)
    return downloads.manifest(outputs.saved_changes(task))


@agent_route("GET")
@serving_agent_required
def handed_down_changes(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """List the outputs of the tasks that this task depends on."""
    task = host_access.task_of_attempt(host.pk, token)
    return downloads.manifest(outputs.handed_down_changes(task))


@agent_route("POST")
@serving_agent_required
def changed_contents(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    task = host_access.task_of_attempt(host.pk, token)
    wanted = read_message(request, protocol.WantedContents)
    contents = host_access.select_of_outputs(task, wanted)
    return downloads.bundle(readers.download_bundle(task.user_id, contents, wanted.offset))


@agent_route("PUT")
@serving_agent_required
def receive_bundle(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    task = host_access.task_of_attempt(host.pk, token)
    return reply({"damaged": host_contents.receive_bundle(task, body_as_file(request))})


@agent_route("PUT")
@serving_agent_required
def receive_chunk(request: HttpRequest, host: Host, token: str, sha256: str) -> HttpResponse:
    received_bytes = host_contents.receive_chunk(
        host_access.task_of_attempt(host.pk, token),
        sha256,
        body_as_file(request),
        chunk_bytes=content_length(request),
        offset=query_number(request, "offset"),
        size_bytes=query_number(request, "size_bytes"),
    )
    return reply({"received_bytes": received_bytes})


@agent_route("PUT")
@serving_agent_required
def offer_results(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    task = host_access.task_of_attempt(host.pk, token)
    return reply(results.offer(host.pk, token, task, _read_manifest(request), _read_if_short(request)))


@agent_route("PUT")
@serving_agent_required
def offer_live_copy(request: HttpRequest, host: Host, token: str, copy_id: str) -> HttpResponse:
    task = host_access.task_of_attempt(host.pk, token)
    return reply(live_copies.offer(task, copy_id, _read_manifest(request)))


@agent_route("POST")
@serving_agent_required
def fail_live_copy(request: HttpRequest, host: Host, token: str, copy_id: str) -> HttpResponse:
    task = host_access.task_of_attempt(host.pk, token)
    live_copies.record_failure(task, copy_id, read_message(request, protocol.LiveCopyFailure).cause)
    return reply()


def _read_manifest(request: HttpRequest) -> list[manifests.Entry]:
    body = body_as_file(request)
    entries = manifests.read(body)
    if body.tell() < content_length(request):
        raise InputError("The transfer was cut short.")
    return entries


def _read_if_short(request: HttpRequest) -> protocol.IfShort:
    choice = request.GET.get("if_short")
    if choice not in get_args(protocol.IfShort):
        raise InputError(f"if_short must be one of {', '.join(get_args(protocol.IfShort))}.")
    return cast(protocol.IfShort, choice)
