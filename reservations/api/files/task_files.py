"""The routes that read a task's files by their manifest: its outputs, or a live copy while it runs."""

from django.http import Http404, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core import bundles
from gputide.core.limits import MAX_PATH_BYTES
from reservations import longpoll
from reservations.api import downloads
from reservations.api.authentication import readable_task_or_404
from reservations.api.fields import FiniteField, Limited, Strict, hash_field, optional, validated
from reservations.models import LiveCopy, Task
from reservations.services.base.errors import Conflict
from reservations.services.files import live_copies, output_search, outputs
from reservations.services.store import readers

_MAX_WANTED_PATHS = 20
_MANIFEST = {(200, downloads.MANIFEST_TYPE): OpenApiTypes.BINARY}
_BYTES = {(200, "application/octet-stream"): OpenApiTypes.BINARY}


class WantedSerializer(Strict):
    hashes = Limited(child=hash_field(), max_length=bundles.MAX_CONTENTS)


class LiveCopySerializer(Strict):
    id = serializers.CharField(read_only=True)
    paths = Limited(
        child=serializers.CharField(max_length=MAX_PATH_BYTES, trim_whitespace=False),
        **optional(max_length=_MAX_WANTED_PATHS, help_text="The files to fetch. If this is left out, all are."),
    )
    taken_at = serializers.DateTimeField(read_only=True, allow_null=True, help_text="Null until the host answers.")
    notes = serializers.ListField(child=serializers.CharField(), read_only=True, help_text="On what was left out.")


class LiveCopyQuerySerializer(serializers.Serializer):
    wait = FiniteField(min_value=0, default=0, help_text="Seconds to hold the reply until the copy has been taken.")


def _read_wanted_hashes(request: Request) -> list[str]:
    hashes: list[str] = validated(WantedSerializer, request.data, request)["hashes"]
    return hashes


class OutputViewSet(viewsets.ViewSet):
    @extend_schema(responses=_MANIFEST)
    def manifest(self, request: Request, pk: str) -> HttpResponseBase:
        """List the files, the folders and the links that the task made or changed, as a manifest."""
        return downloads.manifest(outputs.manifest(readable_task_or_404(request, pk)))

    @extend_schema(request=WantedSerializer, responses=_BYTES)
    def contents(self, request: Request, pk: str) -> HttpResponseBase:
        """Download outputs by their hashes, as a bundle. It lacks any that the task no longer has."""
        task = readable_task_or_404(request, pk)
        contents = output_search.select_contents(task, _read_wanted_hashes(request))
        return downloads.bundle(readers.download_bundle(task.user_id, contents))


class LiveCopyViewSet(viewsets.ViewSet):
    @extend_schema(request=LiveCopySerializer, responses={201: LiveCopySerializer})
    def create(self, request: Request, pk: str) -> Response:
        """Ask a running task's host for the files that the task has made or changed, as they are now.

        The reply is 409 if the task is not running, or its host cannot send them.
        """
        task = readable_task_or_404(request, pk)
        body = validated(LiveCopySerializer, request.data, request)
        return Response(LiveCopySerializer(live_copies.ask(task, body.get("paths"))).data, status=201)

    @extend_schema(parameters=[LiveCopyQuerySerializer], responses=LiveCopySerializer)
    def retrieve(self, request: Request, pk: str, copy_id: str) -> Response:
        """Show a live copy. The reply is 409 if it will not come after all."""
        task, copy = self._find(request, pk, copy_id)
        query = validated(LiveCopyQuerySerializer, request.query_params, request)
        if problem := live_copies.find_problem(copy, task):
            raise Conflict("no_live_copy", problem)
        response = Response(LiveCopySerializer(copy).data)
        if copy.taken_at is None:
            longpoll.defer(response, task.channel, query["wait"])
        return response

    @extend_schema(responses=_MANIFEST)
    def manifest(self, request: Request, pk: str, copy_id: str) -> HttpResponseBase:
        """List a live copy's files. One that has not been fetched has no hash."""
        _, copy = self._find(request, pk, copy_id)
        return downloads.manifest(live_copies.entries_of(copy))

    @extend_schema(request=WantedSerializer, responses=_BYTES)
    def contents(self, request: Request, pk: str, copy_id: str) -> HttpResponseBase:
        """Download a live copy's files by their hashes, as a bundle."""
        task, copy = self._find(request, pk, copy_id)
        contents = live_copies.select_contents(task, copy, _read_wanted_hashes(request))
        return downloads.bundle(readers.download_bundle(task.user_id, contents))

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    def zip(self, request: Request, pk: str, copy_id: str) -> HttpResponseBase:
        """Download a live copy's files as one ZIP."""
        task, copy = self._find(request, pk, copy_id)
        return downloads.zip_file(task, live_copies.fetched_files(copy))

    def _find(self, request: Request, pk: str, copy_id: str) -> tuple[Task, LiveCopy]:
        task = readable_task_or_404(request, pk)
        copy = live_copies.find(task, copy_id)
        if copy is None:
            raise Http404
        return task, copy
