"""The routes of windows, in which owners lend their hosts."""

from typing import Any

import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import HostField, Strict, optional, parse_moment, uuids_field, validated
from reservations.api.host_serializers import AffectedSerializer, affected_field
from reservations.api.idempotency import idempotent
from reservations.models import Window
from reservations.services.base.errors import Invalid
from reservations.services.hosts import windows

_MAX_ZONE_LENGTH = 64


class MomentField(serializers.CharField):
    """A time in ISO 8601, which is kept as text. Without an offset, it is wall-clock time."""

    def to_internal_value(self, data: Any) -> str:
        return parse_moment(data).isoformat()


class ZoneField(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        name = super().to_internal_value(data)[:_MAX_ZONE_LENGTH]
        try:
            return parse_zone(name).key
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None


class CalendarSerializer(Strict):
    file = serializers.FileField(help_text="An iCalendar file.")
    name = serializers.CharField(
        source="calendar", max_length=100, help_text="The calendar replaces an earlier one with this name."
    )
    kind = serializers.ChoiceField(Window.Kind.choices, default=Window.Kind.LEND)
    timezone = ZoneField(help_text="The zone of whole-day events, and of times that name no zone.")
    gpu_uuids = uuids_field()
    dry_run = serializers.BooleanField(default=False)


class WindowBodySerializer(Strict):
    host = HostField()
    kind = serializers.ChoiceField(Window.Kind.choices, required=False)
    timezone = ZoneField(help_text="An IANA zone.")
    start = MomentField(
        help_text="The start of the first occurrence. Without an offset, it is wall-clock time in `timezone`."
    )
    end = MomentField()
    rrule = serializers.CharField(
        max_length=500, allow_blank=True, **optional(help_text="A recurrence rule, as in RFC 5545.")
    )
    gpu_uuids = uuids_field()
    dry_run = serializers.BooleanField(required=False, help_text="Only say which tasks would be affected.")

    def validate_rrule(self, rule: str | None) -> str:
        return rule or ""


class WindowSerializer(serializers.ModelSerializer):
    host = serializers.CharField(source="host_id")
    description = serializers.CharField(source="__str__")
    start = serializers.SerializerMethodField()
    end = serializers.SerializerMethodField()
    gpu_uuids = serializers.ListField(child=serializers.CharField(), allow_null=True)

    class Meta:
        model = Window
        fields = ("id", "host", "kind", "timezone", "start", "end", "rrule", "calendar", "gpu_uuids", "description")

    def get_start(self, window: Window) -> str:
        return window.start if window.find_problem() else window.first_start.isoformat()

    def get_end(self, window: Window) -> str:
        return window.end if window.find_problem() else window.first_end.isoformat()


class WindowEffectSerializer(AffectedSerializer, WindowSerializer):
    class Meta(WindowSerializer.Meta):
        fields = (*WindowSerializer.Meta.fields, "affected")  # type: ignore[assignment]


class CalendarEffectSerializer(WindowEffectSerializer):
    warnings = serializers.ListField(child=serializers.CharField(), help_text="Which events were skipped, and why.")

    class Meta(WindowEffectSerializer.Meta):
        fields = (*WindowEffectSerializer.Meta.fields, "warnings")  # type: ignore[assignment]


class DryRunSerializer(serializers.Serializer):
    dry_run = serializers.BooleanField(default=False)


class WindowFilter(django_filters.FilterSet):
    host = django_filters.CharFilter(field_name="host_id")


class WindowViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """The windows of your hosts."""

    queryset = Window.objects.none()
    serializer_class = WindowSerializer
    filterset_class = WindowFilter

    def get_queryset(self) -> QuerySet[Window]:
        return access.windows(user_of(self.request))

    @extend_schema(request=WindowBodySerializer, responses={201: WindowEffectSerializer, 200: WindowEffectSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Lend time, or cut a blackout out of it. A dry run answers 200."""
        body = validated(WindowBodySerializer, request.data, request)
        host = body.pop("host")
        dry_run = body.pop("dry_run", False)
        [window], affected = windows.create(user_of(request), host, [body], dry_run=dry_run)
        return Response(self.get_serializer(window).data | affected_field(affected), status=200 if dry_run else 201)

    @extend_schema(request=WindowBodySerializer, responses=WindowEffectSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a window. Tasks that it displaces are booked again."""
        window = self.get_object()
        changes = validated(WindowBodySerializer, request.data, request, partial=True)
        host = changes.pop("host", window.host)
        if host != window.host:
            raise Invalid("host", "A window cannot move to another host.")
        dry_run = changes.pop("dry_run", False)
        changed_window, affected = windows.update(user_of(request), window, changes, dry_run=dry_run)
        return Response(self.get_serializer(changed_window).data | affected_field(affected))

    @extend_schema(parameters=[DryRunSerializer], responses={204: None, 200: AffectedSerializer})
    def destroy(self, request: Request, pk: str) -> Response:
        """Delete a window. Tasks that it displaces are booked again. A dry run answers 200, and lists them."""
        window = self.get_object()
        dry_run = validated(DryRunSerializer, request.query_params, request)["dry_run"]
        affected = windows.delete(user_of(request), window, dry_run=dry_run)
        if dry_run:
            return Response(affected_field(affected))
        return Response(status=204)
