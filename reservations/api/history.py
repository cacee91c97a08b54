"""Exporting and importing the history of past runs."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.errors import InputError
from gputide.core.history import loading
from gputide.core.tables.reading import Source
from gputide.core.units import describe_bytes
from reservations import access
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.api.fields import HostField, Strict, validated
from reservations.services.base.errors import Invalid, TooLarge
from reservations.services.prediction import history

_MAX_IMPORT_BYTES = 64 * 2**20


class HistoryQuerySerializer(serializers.Serializer):
    host = HostField(required=False)


class HistoryView(views.APIView):
    @extend_schema(parameters=[HistoryQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Download your runs and those on your hosts as history CSV. Other people's have no names or parameters."""
        user = user_of(request)
        query = validated(HistoryQuerySerializer, request.query_params, request)
        runs = access.past_runs(user, host=query.get("host"))
        return downloads.csv_file(history.export_lines(user, runs), "history.csv")


class ImportBodySerializer(Strict):
    file = serializers.FileField(
        help_text="History CSV, `sacct --parsable2` output or SWF. Times with no offset are UTC."
    )


class ImportSerializer(serializers.Serializer):
    added = serializers.IntegerField()
    known = serializers.IntegerField(help_text="Runs that the server had already.")
    unfinished = serializers.IntegerField(help_text="Jobs that had not ended, or never ran.")
    problems = serializers.ListField(child=serializers.CharField(), help_text="Rows that were skipped, by line.")


class ImportView(views.APIView):
    parser_classes = [MultiPartParser]

    @extend_schema(request=ImportBodySerializer, responses=ImportSerializer)
    def post(self, request: Request) -> Response:
        """Add past runs for the predictor to learn from. Only an admin may. Sending a file again adds nothing."""
        history.authorise_import(user_of(request))
        file = validated(ImportBodySerializer, request.data, request)["file"]
        if file.size > _MAX_IMPORT_BYTES:
            raise TooLarge("too_large", f"An import may have at most {describe_bytes(_MAX_IMPORT_BYTES)}.")
        try:
            imported = loading.read(Source.of(file.name, file.read()))
        except InputError as error:
            raise Invalid("file", str(error)) from None
        added_count = history.add(user_of(request), imported.runs)
        summary = vars(imported) | {"added": added_count, "known": len(imported.runs) - added_count}
        return Response(ImportSerializer(summary).data)
