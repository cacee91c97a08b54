"""Reports of how many GPU-hours were offered, reserved and used."""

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
        groupings = list(dict.fromkeys(text.split(",")))  # This drops repeats, and keeps the order.
        if any(grouping not in GROUPINGS for grouping in groupings):
            raise serializers.ValidationError(f"Give any of {', '.join(GROUPINGS)}, with commas.")
        return groupings


class UsageSerializer(serializers.Serializer):
    host = serializers.CharField(required=False)
    team = serializers.CharField(required=False, allow_null=True)
    user = serializers.CharField(required=False)
    offered_gpu_hours = serializers.FloatField(
        allow_null=True, help_text="The lent time of those of your hosts that they may book."
    )
    reserved_gpu_hours = serializers.FloatField(
        help_text="The time reserved by attempts that started, however early they ended."
    )
    used_gpu_hours = serializers.FloatField()
    refunded_gpu_hours = serializers.FloatField(help_text="The used hours that lost capacity made worthless.")
    energy_kwh = serializers.FloatField(allow_null=True, help_text="What the GPUs drew in the used hours.")
    unmetered_gpu_hours = serializers.FloatField(help_text="The used hours for which no power was reported.")
    simulated = serializers.BooleanField(help_text="Whether the figures include simulated GPUs.")


def _load_statement(request: Request) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the groupings that the request asks for, and the rows of its statement."""
    query = validated(UsageQuerySerializer, request.query_params, request)
    now = timezone.now()
    start_of_month = now.astimezone(settings.SITE_ZONE).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    start = query.get("from", start_of_month)
    end = query.get("to", now)
    return query["by"], statements.statement(user_of(request), query["by"], start, end)


class UsageView(views.APIView):
    @extend_schema(parameters=[UsageQuerySerializer], responses=page_of(UsageSerializer))
    def get(self, request: Request) -> Response:
        """Report your use, that of your hosts, and that of the teams that you own. By default, report this month."""
        _, rows = _load_statement(request)
        return whole_list(rows)


class UsageCsvView(views.APIView):
    @extend_schema(parameters=[UsageQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Download the report of use as CSV."""
        groupings, rows = _load_statement(request)
        return downloads.csv_file(statements.as_sheet(groupings, rows), "usage.csv")
