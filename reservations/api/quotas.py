"""The routes of quotas, and of how much of theirs a user has taken."""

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
from reservations.api.people import get_user_or_404
from reservations.services.base import permissions
from reservations.services.quotas import quota_rules


def _limit_field(help_text: str, max_value: int = 2**62) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=max_value, **optional(help_text=help_text))


class QuotaSerializer(Strict):
    """A limit of null means no limit. The quota with no user and no team applies to each user who has no other."""

    user = serializers.CharField(read_only=True, allow_null=True)
    team = serializers.CharField(read_only=True, allow_null=True)
    weekly_gpu_seconds = _limit_field("GPU time that is used or booked, from Monday to Monday.")
    gpus = _limit_field("GPUs at the same time.", max_value=MAX_COUNT)
    idle_gpus_exempt = serializers.BooleanField(required=False, help_text="A task that starts now may go past `gpus`.")
    longest_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="The run time of one task."))
    advance_gpu_seconds = _limit_field("GPU time that is booked and not yet due.")
    storage_bytes = _limit_field("The size of uploads, data sets and outputs together.")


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
        """List your quota and those of your teams, each with how much of it is taken."""
        standings = quota_rules.standings(user_of(request))
        return whole_list(StandingSerializer(standings, many=True).data)


class QuotasView(views.APIView):
    @extend_schema(responses=page_of(QuotaSerializer))
    def get(self, request: Request) -> Response:
        """List every quota. Only an admin may."""
        permissions.require_admin(user_of(request), "see all quotas")
        quotas = access.quotas(user_of(request))
        return whole_list(QuotaSerializer(quotas, many=True).data)


class QuotaView(views.APIView):
    @extend_schema(request=QuotaSerializer, responses=QuotaSerializer)
    def patch(self, request: Request, **names: str) -> Response:
        """Set limits. Only an admin may. A user's first quota begins as a copy of everyone's, and replaces that."""
        subject = self._get_subject(**names)
        limits = validated(QuotaSerializer, request.data, request)
        quota = quota_rules.change(user_of(request), subject, **limits)
        return Response(QuotaSerializer(quota).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, **names: str) -> Response:
        """Remove a quota. Only an admin may."""
        quota_rules.remove(user_of(request), self._get_subject(**names))
        return Response(status=204)

    def _get_subject(self, username: str = "", name: str = "") -> quota_rules.Subject:
        """Return the user or the team that the route names. None stands for everyone."""
        actor = user_of(self.request)
        # This check comes first. Otherwise a 404 would tell anyone which users and teams exist.
        permissions.require_admin(actor, "change a quota")
        if username:
            return get_user_or_404(access.users(actor), username)
        if name:
            return get_object_or_404(access.managed_teams(actor), name=name)
        return None
