"""Notices, where they are sent, and the audit trail."""

import django_filters
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import generics, mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import Limited, Strict, kinds_field, optional, validated
from reservations.api.idempotency import idempotent
from reservations.api.pagination import EventPagination
from reservations.models import Destination, Event, Notice
from reservations.services.notices import destinations, notifying


class NoticeSerializer(serializers.ModelSerializer):
    id = serializers.CharField()
    kind = serializers.CharField(help_text=f"{', '.join(Notice.Kind.values)}. It may gain values.")
    title = serializers.CharField()
    body = serializers.CharField()

    class Meta:
        model = Notice
        fields = ("id", "created_at", "kind", "task", "host", "title", "body", "is_read")


class ReadSerializer(Strict):
    ids = Limited(
        child=serializers.IntegerField(min_value=0, max_value=2**62),
        **optional(max_length=1000, help_text="By default, all of your notices."),
    )


class NoticeViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Your notices of the last 30 days."""

    queryset = Notice.objects.none()
    serializer_class = NoticeSerializer
    pagination_class = EventPagination
    filterset_fields = ("is_read",)

    def get_queryset(self) -> QuerySet[Notice]:
        return access.notices(user_of(self.request))

    @extend_schema(request=ReadSerializer, responses={204: None})
    @action(detail=False, methods=["post"])
    def read(self, request: Request) -> Response:
        """Mark notices as read."""
        body = validated(ReadSerializer, request.data, request)
        notifying.mark_read(user_of(request), **body)
        return Response(status=204)


class DestinationSerializer(Strict):
    id = serializers.CharField(read_only=True)
    url = serializers.CharField(max_length=2000, write_only=True, help_text="An Apprise URL. It is never shown again.")
    name = serializers.CharField(read_only=True)
    kinds = kinds_field(**optional(min_length=1, help_text="By default, all kinds."))
    problem = serializers.CharField(read_only=True, help_text="Why the last try failed.")


class DestinationViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """The webhooks and chats that get your notices."""

    queryset = Destination.objects.none()
    serializer_class = DestinationSerializer

    def get_queryset(self) -> QuerySet[Destination]:
        return access.destinations(user_of(self.request))

    @idempotent
    def create(self, request: Request) -> Response:
        """Add a destination, and send it a greeting. The reply is 403 unless the operator allows it."""
        body = validated(DestinationSerializer, request.data, request)
        destination = destinations.add(user_of(request), **body)
        return Response(self.get_serializer(destination).data, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        destinations.remove(user_of(request), self.get_object())
        return Response(status=204)


class DeedSerializer(serializers.ModelSerializer):
    """An entry in the audit trail."""

    actor = serializers.CharField(source="actor_name")
    host_name = serializers.CharField(source="host.name", allow_null=True)
    message = serializers.CharField()

    class Meta:
        model = Event
        fields = ("at", "actor", "kind", "task", "host", "host_name", "message")


class AuditFilter(django_filters.FilterSet):
    actor = django_filters.CharFilter(field_name="actor_name")
    host = django_filters.CharFilter(field_name="host_id")
    kind = django_filters.CharFilter()


class AuditView(generics.ListAPIView):
    """The audit trail: what you have done, and what anyone has done to your hosts. An admin sees everything."""

    queryset = Event.objects.none()
    serializer_class = DeedSerializer
    pagination_class = EventPagination
    filterset_class = AuditFilter

    def get_queryset(self) -> QuerySet[Event]:
        return access.audit_events(user_of(self.request))
