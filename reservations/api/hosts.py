"""An owner's routes, and what borrowers see of hosts."""

from datetime import timedelta
from typing import Any

import django_filters
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from reservations import access
from reservations.api import host_serializers as shapes
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.idempotency import idempotent
from reservations.api.pagination import EventPagination, SamplePagination, page_of, whole_list
from reservations.api.task_serializers import EventSerializer
from reservations.models import Host, Task, Window
from reservations.services.base.errors import Invalid
from reservations.services.hosts import host_records, reclaims, registration, windows
from reservations.services.lent_time import availability


def server_url(request: HttpRequest) -> str:
    return str(settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/"))


def install_command(request: HttpRequest, arguments: str) -> str:
    """The script calls sudo itself."""
    return f"curl -fsS {server_url(request)}/agent/v1/install | sh -s -- {arguments}"


def joining(request: HttpRequest, token: str) -> dict[str, str]:
    url = server_url(request)
    return {
        "join_token": token,
        "join_command": f"gputide agent run --server {url} --token {token} --state-dir ~/.gputide-agent",
        "install_command": install_command(request, f"--token {token}"),
    }


def _affected(tasks: list[Task]) -> dict[str, list[str]]:
    return {"affected": [task.pk for task in tasks]}


class HostFilter(django_filters.FilterSet):
    name = django_filters.CharFilter()


class HostViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Hosts, with their GPUs' latest telemetry."""

    queryset = Host.objects.none()
    serializer_class = shapes.HostSerializer
    filterset_class = HostFilter

    def get_queryset(self) -> QuerySet[Host]:
        return access.hosts(user_of(self.request))

    def _managed(self) -> Host:
        host: Host = self.get_object()
        registration.authorise(user_of(self.request), host)
        return host

    @extend_schema(request=shapes.HostBodySerializer, responses={201: shapes.NewHostSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Add a host. The join token is shown once, and works once."""
        host, token = registration.add(user_of(request), **validated(shapes.HostBodySerializer, request.data, request))
        return Response(self.get_serializer(host).data | joining(request, token), 201)

    @extend_schema(request=shapes.HostChangeSerializer, responses=shapes.HostEffectSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Rename a host, or change what it offers and to whom. Bookings that no longer fit are made again."""
        host, changes = self._managed(), validated(shapes.HostChangeSerializer, request.data, request, partial=True)
        changed, affected = registration.update(user_of(request), host, **changes)
        return Response(self.get_serializer(host if changes.get("dry_run") else changed).data | _affected(affected))

    def destroy(self, request: Request, pk: str) -> Response:
        """Remove a host, and shut its agent out. 409 while tasks are running on it."""
        registration.remove(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses=shapes.JoinTokenSerializer)
    @action(detail=True, methods=["post"], url_path="join-token")
    @idempotent
    def join_token(self, request: Request, pk: str) -> Response:
        """A new join token, for a host that is set up afresh."""
        return Response(joining(request, registration.renew_join_token(user_of(request), self.get_object())))

    @extend_schema(parameters=[shapes.AvailabilitySerializer], responses=page_of(shapes.StretchSerializer))
    @action(detail=True)
    def availability(self, request: Request, pk: str) -> Response:
        """Lent stretches, merged, over at most a year. By default, from now to the horizon."""
        host, query = self.get_object(), validated(shapes.AvailabilitySerializer, request.query_params, request)
        start = query.get("from") or timezone.now()
        end = query.get("to") or start + min(timedelta(seconds=settings.RULES.horizon_seconds), timedelta(days=365))
        return whole_list(
            shapes.StretchSerializer(availability.stretches(host, start, end, free=query["free"]), many=True).data
        )

    @extend_schema(
        request=shapes.CalendarSerializer,
        responses={201: shapes.WindowEffectSerializer, 200: shapes.WindowEffectSerializer},
    )
    @action(detail=True, methods=["post"], parser_classes=[MultiPartParser])
    def calendars(self, request: Request, pk: str) -> Response:
        """Lend, or cut out, the times of a calendar's events in the next two years. A dry run answers 200."""
        host, body = self._managed(), validated(shapes.CalendarSerializer, request.data, request)
        dry_run = body.pop("dry_run")
        window = windows.read_calendar(host, body.pop("file").read(), **body)
        affected = windows.import_calendar(user_of(request), window, dry_run=dry_run)
        return Response(shapes.WindowSerializer(window).data | _affected(affected), 200 if dry_run else 201)

    @extend_schema(request=shapes.ReclaimBodySerializer, responses=shapes.ReclaimEffectSerializer)
    @action(detail=True, methods=["post"])
    @idempotent
    def reclaim(self, request: Request, pk: str) -> Response:
        """Take GPUs back. The host's `reclaims` say when it has confirmed that they are free."""
        host, body = self._managed(), validated(shapes.ReclaimBodySerializer, request.data, request)
        effect = reclaims.reclaim(user_of(request), host, **body)
        tasks = [{"id": t.pk, "user": t.user.username, "running": t in effect.running} for t in effect.affected]
        return Response(shapes.ReclaimSerializer(effect.reclaim).data | _affected(effect.affected) | {"tasks": tasks})

    @extend_schema(responses={204: None})
    @reclaim.mapping.delete
    def undo_reclaim(self, request: Request, pk: str) -> Response:
        """End the reclaims in force, and lend again as the host's windows say."""
        reclaims.undo(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(parameters=[shapes.RangeSerializer], responses=shapes.SampleSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=SamplePagination)
    def telemetry(self, request: Request, pk: str) -> Response:
        """For the owner: readings of the last two days, newest first."""
        host = self._managed()
        query = validated(shapes.RangeSerializer, request.query_params, request)
        samples = host_records.samples(host, start=query.get("from"), end=query.get("to"))
        return self._page(shapes.SampleSerializer, samples)

    @extend_schema(responses=shapes.UseSerializer(many=True), filters=False)
    @action(detail=True)
    def reservations(self, request: Request, pk: str) -> Response:
        """For the owner: who has used the host, and who will."""
        return self._page(shapes.UseSerializer, host_records.all_reservations(self._managed()))

    @extend_schema(responses=EventSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=EventPagination)
    def events(self, request: Request, pk: str) -> Response:
        """For the owner: what has happened on the host."""
        return self._page(EventSerializer, host_records.events(self._managed()))

    def _page(self, serializer: Any, queryset: QuerySet) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(queryset), many=True).data)


class WindowFilter(django_filters.FilterSet):
    host = django_filters.CharFilter(field_name="host_id")


class WindowViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """The windows of your hosts."""

    queryset = Window.objects.none()
    serializer_class = shapes.WindowSerializer
    filterset_class = WindowFilter

    def get_queryset(self) -> QuerySet[Window]:
        return access.windows(user_of(self.request))

    @extend_schema(
        request=shapes.WindowBodySerializer,
        responses={201: shapes.WindowEffectSerializer, 200: shapes.WindowEffectSerializer},
    )
    @idempotent
    def create(self, request: Request) -> Response:
        """Lend time, or cut a blackout out of it. A dry run answers 200."""
        body = validated(shapes.WindowBodySerializer, request.data, request)
        host, dry_run = body.pop("host"), body.pop("dry_run", False)
        (window,), affected = windows.create(user_of(request), host, [body], dry_run=dry_run)
        return Response(self.get_serializer(window).data | _affected(affected), 200 if dry_run else 201)

    @extend_schema(request=shapes.WindowBodySerializer, responses=shapes.WindowEffectSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a window. Tasks that it displaces are booked again."""
        seen, body = self.get_object(), validated(shapes.WindowBodySerializer, request.data, request, partial=True)
        if body.pop("host", seen.host) != seen.host:
            raise Invalid("host", "A window cannot move to another host.")
        dry_run = body.pop("dry_run", False)
        window, affected = windows.update(user_of(request), seen, body, dry_run=dry_run)
        return Response(self.get_serializer(window).data | _affected(affected))

    @extend_schema(parameters=[shapes.DryRunSerializer], responses={204: None, 200: shapes.AffectedSerializer})
    def destroy(self, request: Request, pk: str) -> Response:
        """Delete a window. Tasks that it displaces are booked again. A dry run answers 200 with them."""
        window, query = self.get_object(), validated(shapes.DryRunSerializer, request.query_params, request)
        affected = windows.delete(user_of(request), window, dry_run=query["dry_run"])
        return Response(_affected(affected)) if query["dry_run"] else Response(status=204)
