"""A borrower's routes."""

from functools import partial
from typing import Any

import django_filters
from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import generics, mixins, views, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from reservations import access, longpoll
from reservations.api import downloads
from reservations.api import task_serializers as shapes
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.idempotency import idempotent, once
from reservations.api.pagination import EventPagination, OutputPagination
from reservations.models import State, Task
from reservations.models.tasks import FINAL_STATES
from reservations.services import extending, quotes, tasks, uploads


def _draft(request: Request) -> tasks.Draft:
    return tasks.draft(user_of(request), **validated(shapes.TaskBodySerializer, request.data, request))


def _is_news(task: Task, query: dict[str, Any]) -> bool:
    return task.final or query["state"] not in ("", task.state) or query["reason"] not in ("", task.reason)


class TaskFilter(django_filters.FilterSet):
    state = django_filters.MultipleChoiceFilter(choices=State.choices, distinct=False)
    final = django_filters.BooleanFilter(method="filter_final")

    def filter_final(self, queryset: QuerySet[Task], name: str, final: bool) -> QuerySet[Task]:
        return (queryset.filter if final else queryset.exclude)(state__in=FINAL_STATES)


class TaskViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Your tasks."""

    queryset = Task.objects.none()
    serializer_class = shapes.TaskSerializer
    filterset_class = TaskFilter

    def get_queryset(self) -> QuerySet[Task]:
        return access.tasks(user_of(self.request))

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(queryset) if self.action == "list" else queryset

    @extend_schema(request=shapes.TaskBodySerializer, responses={201: shapes.TaskSerializer})
    def create(self, request: Request) -> Response:
        """Book a task. 409 if its exact time or latest start cannot be promised; 422 if no host could ever run it."""

        def submit(draft: tasks.Draft) -> Response:
            return Response(self.get_serializer(tasks.submit(draft)).data, 201)

        return once(request, lambda: partial(submit, _draft(request)))  # drafting reads through archives

    @extend_schema(parameters=[shapes.WaitSerializer])
    def retrieve(self, request: Request, pk: str) -> Response:
        """With `wait`, the reply comes when the task is final or the time is up."""
        task, query = self.get_object(), validated(shapes.WaitSerializer, request.query_params, request)
        response = Response(self.get_serializer(task).data)
        if not _is_news(task, query):
            longpoll.hold(response, task.channel, query["wait"])
        return response

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    @idempotent
    def cancel(self, request: Request, pk: str) -> Response:
        """A running task gets SIGTERM, and is cancelled once its log and files are in."""
        return Response(self.get_serializer(tasks.cancel(user_of(request), self.get_object())).data)

    @extend_schema(request=shapes.ExtendSerializer)
    @action(detail=True, methods=["post"])
    @idempotent
    def extend(self, request: Request, pk: str) -> Response:
        """409, with nothing changed, if the end of lent time or a promise to another task is in the way."""
        task, body = self.get_object(), validated(shapes.ExtendSerializer, request.data, request)
        return Response(self.get_serializer(extending.extend(user_of(request), task, body["seconds"])).data)

    @extend_schema(
        parameters=[
            shapes.LogQuerySerializer,
            OpenApiParameter("Next-Offset", int, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-State", str, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-Reason", str, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-Final", bool, OpenApiParameter.HEADER, response=[200]),
        ],
        responses={(200, "text/plain"): OpenApiTypes.BINARY},
    )
    @action(detail=True)
    def log(self, request: Request, pk: str) -> HttpResponseBase:
        """The log from `offset` on. With `wait`, the reply comes when there is more, or the task is final."""
        task, query = self.get_object(), validated(shapes.LogQuerySerializer, request.query_params, request)
        response = downloads.log(task, query["offset"])
        if not response.content and not _is_news(task, query):
            longpoll.hold(response, task.log_channel, query["wait"])
        return response

    @extend_schema(responses=shapes.EventSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=EventPagination)
    def events(self, request: Request, pk: str) -> Response:
        """What has happened to the task, and why."""
        page = self.paginate_queryset(self.get_object().events.all())
        return self.get_paginated_response(shapes.EventSerializer(page, many=True).data)

    @extend_schema(responses=shapes.OutputSerializer(many=True), filters=False, operation_id="tasks_outputs_list")
    @action(detail=True, pagination_class=OutputPagination)
    def outputs(self, request: Request, pk: str) -> Response:
        """The files that the task made or changed."""
        page = self.paginate_queryset(self.get_object().outputs.all())
        return self.get_paginated_response(shapes.OutputSerializer(page, many=True).data)

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def output(self, request: Request, pk: str, path: str) -> HttpResponseBase:
        """One file's bytes."""
        return downloads.output(self.get_object(), path)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    def zip(self, request: Request, pk: str) -> HttpResponseBase:
        """All of the files, as one ZIP."""
        return downloads.all_outputs(self.get_object())


class QuoteView(views.APIView):
    @extend_schema(request=shapes.QuoteBodySerializer, responses=shapes.QuoteSerializer)
    def post(self, request: Request) -> Response:
        """The reservation that this task would get now, or why it would get none. Nothing is held."""
        body = validated(shapes.QuoteBodySerializer, request.data, request)
        unsent_bytes = body.pop("unsent_bytes", 0)
        draft = tasks.draft(user_of(request), **body)
        draft.task.input_bytes += unsent_bytes
        return Response(shapes.QuoteSerializer(quotes.quote(draft.task), context={"notes": draft.notes}).data)


class UploadView(generics.GenericAPIView):
    parser_classes = [MultiPartParser]

    @extend_schema(request=shapes.UploadBodySerializer, responses={201: shapes.UploadSerializer})
    def post(self, request: Request) -> Response:
        """Store a file for use in `inputs`. The same content again gives the same id."""
        file = validated(shapes.UploadBodySerializer, request.data, request)["file"]
        return Response(shapes.UploadSerializer(uploads.store(user_of(request), file)).data, 201)
