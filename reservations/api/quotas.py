"""Quotas, and where a user stands against theirs."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.limits import MAX_RUN_SECONDS
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import MAX_COUNT, Strict, optional, seconds_field, validated
from reservations.api.pagination import page_of, whole_list
from reservations.services.base import permissions
from reservations.services.quotas import quota_rules


def _limit(help_text: str, most: int = 2**62) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=most, **optional(help_text=help_text))


class QuotaSerializer(Strict):
    """Null is no limit. With no user and no team, it is for each user who has none of their own."""

    user = serializers.CharField(read_only=True, allow_null=True)
    team = serializers.CharField(read_only=True, allow_null=True)
    weekly_gpu_seconds = _limit("Used and booked, from Monday to Monday.")
    gpus = _limit("At once.", MAX_COUNT)
    idle_gpus_exempt = serializers.BooleanField(required=False, help_text="A task that starts now may go past `gpus`.")
    longest_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="Of one task."))
    advance_gpu_seconds = _limit("Booked and not yet due.")
    storage_bytes = _limit("Uploads, data sets and outputs.")


class StandingSerializer(serializers.Serializer):
    quota = QuotaSerializer()
    weekly_gpu_seconds = serializers.IntegerField()
    week_ends_at = serializers.DateTimeField()
    gpus = serializers.FloatField()
    advance_gpu_seconds = serializers.IntegerField()
    storage_bytes = serializers.IntegerField()


class StandingView(views.APIView):
    @extend_schema(responses=page_of(StandingSerializer))
    def get(self, request: Request) -> Response:
        """Your quota and those of your teams, each with how much of it is taken."""
        return whole_list(StandingSerializer(quota_rules.standings(user_of(request)), many=True).data)


class QuotasView(views.APIView):
    @extend_schema(responses=page_of(QuotaSerializer))
    def get(self, request: Request) -> Response:
        """For admins: every quota."""
        permissions.require_admin(user_of(request), "see all quotas")
        return whole_list(QuotaSerializer(access.quotas(user_of(request)), many=True).data)


class QuotaView(views.APIView):
    @extend_schema(request=QuotaSerializer, responses=QuotaSerializer)
    def patch(self, request: Request, **names: str) -> Response:
        """For admins: set limits. A user's first quota begins as a copy of everyone's, and replaces that."""
        subject, limits = self._subject(**names), validated(QuotaSerializer, request.data, request)
        return Response(QuotaSerializer(quota_rules.change(user_of(request), subject, **limits)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, **names: str) -> Response:
        """For admins."""
        quota_rules.remove(user_of(request), self._subject(**names))
        return Response(status=204)

    def _subject(self, **names: Any) -> quota_rules.Subject:
        permissions.require_admin(user_of(self.request), "change a quota")  # first, or a 404 would tell who exists
        if "username" in names:
            return get_object_or_404(access.users(user_of(self.request)), **names)
        if "name" in names:
            return get_object_or_404(access.managed_teams(user_of(self.request)), **names)
        return None
