from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request

from reservations import access
from reservations.api import downloads
from reservations.api.authentication import user_of
from reservations.api.fields import HostField, validated
from reservations.services import history


class HistoryQuerySerializer(serializers.Serializer):
    host = HostField(required=False)


class HistoryView(views.APIView):
    @extend_schema(parameters=[HistoryQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Your runs and those on your hosts, as history CSV. Other people's have no names and no parameters."""
        user = user_of(request)
        runs = access.past_runs(user).filter(**validated(HistoryQuerySerializer, request.query_params, request))
        return downloads.history(history.lines(user, runs))
