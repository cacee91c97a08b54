"""The routes of uploads and data sets."""

from functools import partial
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.limits import MAX_PATH_BYTES
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import Strict, TaskField, TeamField, UploadField, name_field, optional, validated
from reservations.api.idempotency import once
from reservations.api.parsing import JsonParser, body_as_file, content_length
from reservations.models import Dataset, Upload
from reservations.services.base.errors import TooLarge
from reservations.services.files import datasets, result_datasets, uploads

_MAX_JSON_BYTES = 4096


class FileSerializer(Strict):
    file = serializers.FileField(allow_empty_file=True)


class UploadSerializer(Strict):
    id = serializers.CharField(read_only=True)
    sha256 = serializers.RegexField(r"^[0-9a-fA-F]{64}\Z", error_messages={"invalid": "It must be 64 hex digits."})
    size_bytes = serializers.IntegerField(min_value=0, max_value=2**62)
    received_bytes = serializers.IntegerField(
        read_only=True, help_text="The upload can be used once this equals `size_bytes`."
    )
    is_folder = serializers.BooleanField(read_only=True, help_text="Then its hash and size are those of its index.")

    def validate_sha256(self, sha256: str) -> str:
        return sha256.lower()


class OffsetSerializer(serializers.Serializer):
    offset = serializers.IntegerField(min_value=0, max_value=2**62, default=0)


class UploadViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Your uploads. One that no task or data set uses is deleted after a day."""

    queryset = Upload.objects.none()
    serializer_class = UploadSerializer
    parser_classes = [JsonParser, MultiPartParser]

    def get_queryset(self) -> QuerySet[Upload]:
        return access.uploads(user_of(self.request))

    @extend_schema(request={"application/json": UploadSerializer, "multipart/form-data": FileSerializer})
    def create(self, request: Request) -> Response:
        """Store a whole file, or announce one whose chunks follow. The same content again gives the same id."""
        if request.content_type.startswith("multipart/"):
            body = validated(FileSerializer, request.data, request)
            upload = uploads.store(user_of(request), **body)
        elif content_length(request) > _MAX_JSON_BYTES:
            raise TooLarge("too_large", "Send a file as multipart, or only its sha256 and size_bytes as JSON.")
        else:
            body = validated(UploadSerializer, request.data, request)
            upload = uploads.begin(user_of(request), **body)
        return Response(self.get_serializer(upload).data, status=201)

    @extend_schema(parameters=[OffsetSerializer], request={"application/octet-stream": OpenApiTypes.BINARY})
    def update(self, request: Request, pk: str) -> Response:
        """Send a chunk of any size.

        The reply is 409 if `offset` is past `received_bytes`. The hash is checked when the last chunk arrives.
        """
        upload = self.get_object()
        query = validated(OffsetSerializer, request.query_params, request)
        upload = uploads.receive(upload, query["offset"], body_as_file(request), content_length(request))
        return Response(self.get_serializer(upload).data)

    def destroy(self, request: Request, pk: str) -> Response:
        """Delete an upload. The reply is 409 if a task or a data set uses it."""
        uploads.delete(self.get_object())
        return Response(status=204)


class DatasetSerializer(Strict):
    id = serializers.CharField(read_only=True)
    name = name_field(help_text="Tasks find it in /data under this name.")
    upload = UploadField(write_only=True, required=False, help_text="A folder, a tar or a zip.")
    task = TaskField(write_only=True, required=False, help_text="In place of an upload, a task whose results to take.")
    path = serializers.CharField(
        write_only=True, required=False, max_length=MAX_PATH_BYTES, help_text="Only this folder of the task's results."
    )
    team = TeamField(**optional(help_text="Its members may use the data set too. If left out, the team is unchanged."))
    user = serializers.CharField(read_only=True)
    size_bytes = serializers.IntegerField(source="upload.unpacked_bytes", read_only=True)
    created_at = serializers.DateTimeField(read_only=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("upload" in attrs) == ("task" in attrs):
            raise serializers.ValidationError({"upload": "Give either an upload or a task."})
        if "path" in attrs and "task" not in attrs:
            raise serializers.ValidationError({"path": "It names a folder of a task's results, so give a task too."})
        return attrs


class DatasetViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Your data sets, and those that are shared with your teams. They stay until they are deleted."""

    queryset = Dataset.objects.none()
    serializer_class = DatasetSerializer

    def get_queryset(self) -> QuerySet[Dataset]:
        return access.datasets(user_of(self.request))

    def create(self, request: Request) -> Response:
        """Make a data set from an upload or from a task's results. It replaces one of yours with the same name."""

        def store(body: dict) -> Response:
            dataset = datasets.put(user_of(request), **body)
            return Response(self.get_serializer(dataset).data, status=201)

        def prepare() -> partial[Response]:
            body = validated(DatasetSerializer, request.data, request)
            if task := body.pop("task", None):
                body["upload"] = result_datasets.as_folder(task, body.pop("path", "."))
            datasets.check(body["upload"])
            return partial(store, body)

        return once(request, prepare)

    def destroy(self, request: Request, pk: str) -> Response:
        """Delete a data set. Hosts delete their copies when they next report.

        The reply is 409 while a task that has not ended uses it.
        """
        datasets.delete(user_of(request), self.get_object())
        return Response(status=204)
