"""The routes by which an older agent gets and sends a task's files, as archives."""

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from reservations.api import downloads
from reservations.api.agents.common import agent_route, query_number, reply, serving_agent_required
from reservations.api.parsing import body_as_file, content_length
from reservations.models import Host
from reservations.services.files import host_access, input_archives, outputs, result_archives

_KINDS_THAT_IT_KNOWS = ("file", "deleted")


@agent_route("GET")
@serving_agent_required
def input_file(request: HttpRequest, host: Host, token: str, upload_id: str) -> StreamingHttpResponse:
    upload = host_access.input_of_attempt(host.pk, token, upload_id)
    content = input_archives.download(upload, query_number(request, "offset"))
    return downloads.attachment(content, "input", "application/octet-stream")


@agent_route("GET")
@serving_agent_required
def saved_files(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """Send the files that the earlier pieces of a resumable task have saved."""
    task = host_access.task_of_attempt(host.pk, token)
    entries = outputs.saved_changes(task)
    return downloads.tar(task, [entry for entry in entries if entry.kind in _KINDS_THAT_IT_KNOWS])


@agent_route("GET")
@serving_agent_required
def dependency_outputs(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """Send the outputs of the tasks that this task depends on."""
    task = host_access.task_of_attempt(host.pk, token)
    entries = outputs.handed_down_changes(task)
    return downloads.tar(task, [entry for entry in entries if entry.kind in _KINDS_THAT_IT_KNOWS])


@agent_route("PUT")
@serving_agent_required
def receive_outputs(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    result_archives.receive(host.pk, token, body_as_file(request), content_length(request))
    return reply()
