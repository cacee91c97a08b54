"""The routes of hosts: what their owners do with them, and what borrowers see of them."""

from datetime import timedelta

import django_filters
from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import (
    AvailabilitySerializer,
    AwaitedSerializer,
    HostBodySerializer,
    HostChangeSerializer,
    HostEffectSerializer,
    HostSerializer,
    JoinTokenSerializer,
    NewHostSerializer,
    PausedTaskSerializer,
    RangeSerializer,
    ReclaimBodySerializer,
    ReclaimEffectSerializer,
    ReclaimSerializer,
    SampleSerializer,
    StretchSerializer,
    UseSerializer,
    affected_field,
)
from reservations.api.idempotency import idempotent
from reservations.api.links import join_instructions
from reservations.api.pagination import EventPagination, SamplePagination, page_of, whole_list
from reservations.api.task_serializers import EventSerializer
from reservations.api.windows import CalendarEffectSerializer, CalendarSerializer, WindowSerializer
from reservations.models import Host
from reservations.services.hosts import host_records, paused_tasks, reclaims, registration, windows
from reservations.services.lent_time import availability

_LONGEST_DEFAULT_RANGE = timedelta(days=365)


class HostFilter(django_filters.FilterSet):
    name = django_filters.CharFilter()


class HostViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Hosts, with their GPUs' latest telemetry."""

    queryset = Host.objects.none()
    serializer_class = HostSerializer
    filterset_class = HostFilter

    def get_queryset(self) -> QuerySet[Host]:
        return access.hosts(user_of(self.request))

    @extend_schema(request=HostBodySerializer, responses={201: NewHostSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Add a host. The join token is shown once, and works once."""
        body = validated(HostBodySerializer, request.data, request)
        host, token = registration.add(user_of(request), **body)
        return Response(self.get_serializer(host).data | join_instructions(request, token), status=201)

    @extend_schema(request=HostChangeSerializer, responses=HostEffectSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a host's name, its owner, or what it offers and to whom. Tasks that no longer fit are booked again."""
        host = self._get_managed_host()
        changes = validated(HostChangeSerializer, request.data, request, partial=True)
        changed_host, affected = registration.update(user_of(request), host, **changes)
        current_host = host if changes.get("dry_run") else changed_host
        return Response(self.get_serializer(current_host).data | affected_field(affected))

    def destroy(self, request: Request, pk: str) -> Response:
        """Remove a host. The reply is 409 while it is online and tasks are running on it.

        Its agent is shut out, once it has delivered the results that are still awaited.
        """
        registration.remove(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(responses=AwaitedSerializer)
    @action(detail=True)
    def awaited(self, request: Request, pk: str) -> Response:
        """List the tasks whose log and files are still on the host."""
        tasks = registration.tasks_with_results_on(self._get_managed_host())
        return Response({"awaited": [task.pk for task in tasks]})

    @extend_schema(request=None, responses=JoinTokenSerializer)
    @action(detail=True, methods=["post"], url_path="join-token")
    @idempotent
    def join_token(self, request: Request, pk: str) -> Response:
        """Make a new join token, for a host that is being set up again."""
        token = registration.renew_join_token(user_of(request), self.get_object())
        return Response(join_instructions(request, token))

    @extend_schema(parameters=[AvailabilitySerializer], responses=page_of(StretchSerializer))
    @action(detail=True)
    def availability(self, request: Request, pk: str) -> Response:
        """List the merged stretches of lent time, over at most a year. By default, list from now to the horizon."""
        host = self.get_object()
        query = validated(AvailabilitySerializer, request.query_params, request)
        horizon = timedelta(seconds=settings.RULES.horizon_seconds)
        start = query.get("from") or timezone.now()
        end = query.get("to") or start + min(horizon, _LONGEST_DEFAULT_RANGE)
        stretches = availability.stretches(host, start, end, free=query["free"])
        return whole_list(StretchSerializer(stretches, many=True).data)

    @extend_schema(request=CalendarSerializer, responses={201: CalendarEffectSerializer, 200: CalendarEffectSerializer})
    @action(detail=True, methods=["post"], parser_classes=[MultiPartParser])
    def calendars(self, request: Request, pk: str) -> Response:
        """Lend, or black out, the times of a calendar's events in the next two years. A dry run answers 200."""
        host = self._get_managed_host()
        body = validated(CalendarSerializer, request.data, request)
        dry_run = body.pop("dry_run")
        file = body.pop("file")
        window, warnings = windows.read_calendar(host, file.read(), **body)
        affected = windows.import_calendar(user_of(request), window, dry_run=dry_run)
        effect = WindowSerializer(window).data | affected_field(affected) | {"warnings": warnings}
        return Response(effect, status=200 if dry_run else 201)

    @extend_schema(request=ReclaimBodySerializer, responses=ReclaimEffectSerializer)
    @action(detail=True, methods=["post"])
    @idempotent
    def reclaim(self, request: Request, pk: str) -> Response:
        """Take GPUs back. The host's `reclaims` say when it has confirmed that they are free."""
        host = self._get_managed_host()
        body = validated(ReclaimBodySerializer, request.data, request)
        effect = reclaims.reclaim(user_of(request), host, **body)
        tasks = [
            {
                "id": task.pk,
                "user": task.user.username,
                "running": task in effect.running,
                "paused": task.is_or_will_be_paused,
            }
            for task in effect.affected
        ]
        return Response(ReclaimSerializer(effect.reclaim).data | affected_field(effect.affected) | {"tasks": tasks})

    @extend_schema(responses={204: None})
    @reclaim.mapping.delete
    def undo_reclaim(self, request: Request, pk: str) -> Response:
        """End the reclaims in force, and lend again as the host's windows say. Tasks that were given notice go on."""
        reclaims.undo(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(parameters=[RangeSerializer], responses=SampleSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=SamplePagination)
    def telemetry(self, request: Request, pk: str) -> Response:
        """List the readings of the last two days, newest first. Only the host's owner may."""
        host = self._get_managed_host()
        query = validated(RangeSerializer, request.query_params, request)
        samples = host_records.samples(host, start=query.get("from"), end=query.get("to"))
        return self._paginated_response(SampleSerializer, samples)

    @extend_schema(responses=UseSerializer(many=True), filters=False)
    @action(detail=True)
    def reservations(self, request: Request, pk: str) -> Response:
        """List who has used the host, and who will. Only the host's owner may."""
        host = self._get_managed_host()
        return self._paginated_response(UseSerializer, host_records.all_reservations(host))

    @extend_schema(responses=page_of(PausedTaskSerializer))
    @action(detail=True)
    def paused(self, request: Request, pk: str) -> Response:
        """List the tasks that are paused on the host. Only the host's owner may."""
        return whole_list(PausedTaskSerializer(paused_tasks.on_host(self._get_managed_host()), many=True).data)

    @extend_schema(responses={204: None})
    @action(detail=True, methods=["delete"], url_path=r"paused/(?P<task_id>\w+)")
    def end_paused(self, request: Request, pk: str, task_id: str) -> Response:
        """End a paused task's processes, to free their memory. The task starts again from the beginning."""
        paused_tasks.end(user_of(request), self.get_object(), task_id)
        return Response(status=204)

    @extend_schema(responses=EventSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=EventPagination)
    def events(self, request: Request, pk: str) -> Response:
        """List what has happened on the host. Only the host's owner may."""
        host = self._get_managed_host()
        return self._paginated_response(EventSerializer, host_records.events(host))

    def _get_managed_host(self) -> Host:
        """Return the host that the route names, and refuse a user who may see it but does not manage it."""
        host: Host = self.get_object()
        registration.authorise(user_of(self.request), host)
        return host

    def _paginated_response(self, serializer_class: type[serializers.Serializer], queryset: QuerySet) -> Response:
        page = self.paginate_queryset(queryset)
        return self.get_paginated_response(serializer_class(page, many=True).data)
