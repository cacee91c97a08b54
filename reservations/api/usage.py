"""The accounts of use."""

from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import RangeSerializer
from reservations.api.pagination import page_of, whole_list
from reservations.services.accounting import statements
from reservations.services.accounting.statements import GROUPINGS


class UsageQuerySerializer(RangeSerializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        by = serializers.CharField(default="host", help_text="Any of host, team and user, with commas.")
        return super().get_fields() | {"by": by}

    def validate_by(self, text: str) -> list[str]:
        if not set(by := list(dict.fromkeys(text.split(",")))) <= set(GROUPINGS):
            raise serializers.ValidationError(f"Give any of {', '.join(GROUPINGS)}, with commas.")
        return by


class UsageSerializer(serializers.Serializer):
    host = serializers.CharField(required=False)
    team = serializers.CharField(required=False, allow_null=True)
    user = serializers.CharField(required=False)
    offered_gpu_hours = serializers.FloatField(allow_null=True, help_text="On those of your hosts that they may book.")
    reserved_gpu_hours = serializers.FloatField(help_text="By attempts that started, however early they ended.")
    used_gpu_hours = serializers.FloatField()
    refunded_gpu_hours = serializers.FloatField(help_text="The part of those that lost capacity made worthless.")
    energy_kwh = serializers.FloatField(allow_null=True, help_text="What the GPUs drew in those hours.")
    unmetered_gpu_hours = serializers.FloatField(help_text="The part of those for which no power was reported.")
    simulated = serializers.BooleanField(help_text="It includes simulated GPUs.")


def _statement(request: Request) -> tuple[list[str], list[dict[str, Any]]]:
    query, now = validated(UsageQuerySerializer, request.query_params, request), timezone.now()
    this_month = now.astimezone(settings.SITE_ZONE).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    rows = statements.statement(user_of(request), query["by"], query.get("from", this_month), query.get("to", now))
    return query["by"], rows


class UsageView(views.APIView):
    @extend_schema(parameters=[UsageQuerySerializer], responses=page_of(UsageSerializer))
    def get(self, request: Request) -> Response:
        """Your use, that of your hosts, and that of the teams that you own. By default, this month's."""
        return whole_list(_statement(request)[1])


class UsageSheetView(views.APIView):
    @extend_schema(parameters=[UsageQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """The same as CSV."""
        return downloads.sheet(statements.as_sheet(*_statement(request)), "usage.csv")
