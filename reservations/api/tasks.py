"""The routes of tasks and quotes, which borrowers use."""

from functools import partial
from typing import Any

import django_filters
from django.db.models import QuerySet
from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, views, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.errors import shown
from reservations import access, longpoll
from reservations.api import downloads, task_body, task_serializers
from reservations.api.authentication import readable_task_or_404, user_of
from reservations.api.fields import validated
from reservations.api.idempotency import idempotent, once
from reservations.api.pagination import EventPagination, OutputPagination, PartPagination, page_of, whole_list
from reservations.api.problems import field_errors
from reservations.models import State, Task, User
from reservations.services.base.errors import Invalid, at_position
from reservations.services.files import output_search, outputs
from reservations.services.planning import quotes, suggestions, wait_causes
from reservations.services.tasks import (
    cancelling,
    drafts,
    extending,
    reruns,
    retention,
    submission,
    task_records,
    task_search,
)
from reservations.services.tasks.drafts import Draft


def _draft(request: Request, body: Any) -> Draft:
    """Check a task's body. This reads through archives, so call it before any transaction begins."""
    return drafts.draft(user_of(request), **validated(task_body.TaskBodySerializer, body, request))


def _drafts(request: Request) -> list[Draft]:
    checked = []
    bodies = validated(task_body.BulkSerializer, request.data, request)["tasks"]
    serializer = task_body.TaskBodySerializer.for_bodies(bodies, request)
    for position, body in enumerate(bodies):
        with at_position(position):
            try:
                checked.append(drafts.draft(user_of(request), **serializer.run_validation(body)))
            except ValidationError as error:
                name, messages = next(iter(field_errors(error.detail).items()))
                raise Invalid(name, " ".join(messages)) from None
    return checked


def _resolve_task_ids(user: User, names: list[str]) -> list[str]:
    """Return the ids of the tasks to cancel, which may also be named `ARRAY_INDEX`."""
    task_ids = []
    for name in names:
        task = access.find_task(user, name)
        if task is None:
            raise Invalid("ids", f"You have no task {shown(name)}, so none was cancelled.")
        task_ids.append(task.pk)
    return task_ids


def _has_changed(task: Task, query: dict[str, Any]) -> bool:
    """Say whether the task has ended, or has left the state or the reason that the waiting client knows."""
    has_new_state = query["state"] not in ("", task.state)
    has_new_reason = query["reason"] not in ("", task.reason)
    return task.final or has_new_state or has_new_reason


class TaskFilter(django_filters.FilterSet):
    state = django_filters.MultipleChoiceFilter(choices=State.choices, distinct=False)
    final = django_filters.BooleanFilter(method="filter_final")
    parent = django_filters.CharFilter(
        field_name="parent_id", help_text="An array's id. An array's tasks are listed only with this filter."
    )

    def filter_final(self, queryset: QuerySet[Task], name: str, final: bool) -> QuerySet[Task]:
        return task_search.filter_by_final(queryset, is_final=final)


class TaskViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Your tasks."""

    queryset = Task.objects.none()
    serializer_class = task_serializers.TaskSerializer
    filterset_class = TaskFilter

    def get_queryset(self) -> QuerySet[Task]:
        return access.tasks(user_of(self.request))

    def get_object(self) -> Task:
        return get_object_or_404(access.task_named(user_of(self.request), self.kwargs["pk"]))

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        if self.request.query_params.get("parent"):
            self.pagination_class = PartPagination
            return super().filter_queryset(queryset)
        return super().filter_queryset(task_search.without_array_parts(queryset))

    def _submit(self, draft: Draft) -> Response:
        return Response(task_serializers.TaskSerializer(submission.submit(draft)).data, 201)

    @extend_schema(request=task_body.TaskBodySerializer, responses={201: task_serializers.TaskSerializer})
    def create(self, request: Request) -> Response:
        """Book a task.

        The reply is 409 if its exact time or latest start cannot be promised, and 422 if it could never run.
        """
        return once(request, lambda: partial(self._submit, _draft(request, request.data)))

    @extend_schema(request=task_body.BulkSerializer, responses={201: page_of(task_serializers.TaskSerializer)})
    @action(detail=False, methods=["post"])
    def bulk(self, request: Request) -> Response:
        """Submit up to 1,000 tasks: all of them, or none. None may have `start_at` or `latest_start`."""

        def submit(checked: list[Draft]) -> Response:
            return whole_list(task_serializers.TaskSerializer(submission.submit_all(checked), many=True).data, 201)

        return once(request, lambda: partial(submit, _drafts(request)))

    @extend_schema(request=task_body.RerunBodySerializer, responses={201: task_serializers.TaskSerializer})
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, pk: str) -> Response:
        """Book a task again, with its files and secrets.

        The body has the changes. Its `env`, `secrets` and `params` are merged with the earlier ones.
        """
        task = self.get_object()

        def prepare() -> partial[Response]:
            return partial(self._submit, reruns.link(task, _draft(request, reruns.request_body(task, request.data))))

        return once(request, prepare)

    @extend_schema(
        request=task_body.CancelSerializer,
        responses=page_of(task_serializers.TaskSerializer),
        operation_id="tasks_cancel_many",
    )
    @action(detail=False, methods=["post"], url_path="cancel")
    def cancel_many(self, request: Request) -> Response:
        """Cancel several tasks. The reply lists those that had not ended. If an id is not yours, none is cancelled."""
        user = user_of(request)
        body = validated(task_body.CancelSerializer, request.data, request)
        task_ids = _resolve_task_ids(user, body.get("ids", []))
        if body["all"]:
            chosen = task_search.without_array_parts(access.tasks(user))
        else:
            chosen = access.tasks_with_ids(user, task_ids)
        cancelled = cancelling.cancel_all(user, chosen)
        return whole_list(self.get_serializer(cancelled, many=True).data)

    @extend_schema(responses=task_serializers.TaskSerializer(many=True), operation_id="tasks_shared_list")
    @action(detail=False)
    def shared(self, request: Request) -> Response:
        """List the tasks whose logs and results others have shared with you. Most other fields are null."""
        page = self.paginate_queryset(self.filter_queryset(access.shared_tasks(user_of(request))))
        return self.get_paginated_response(task_serializers.SharedTaskSerializer(page, many=True).data)

    @extend_schema(parameters=[task_serializers.WaitSerializer])
    def retrieve(self, request: Request, pk: str) -> Response:
        """Show a task. With `wait`, the reply comes when the task is final or the time is up."""
        task = readable_task_or_404(request, pk)
        query = validated(task_serializers.WaitSerializer, request.query_params, request)
        is_own = task.user_id == user_of(request).pk
        serializer_class = task_serializers.TaskSerializer if is_own else task_serializers.SharedTaskSerializer
        response = Response(serializer_class(task).data)
        if not _has_changed(task, query):
            longpoll.defer(response, task.channel, query["wait"])
        return response

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    @idempotent
    def cancel(self, request: Request, pk: str) -> Response:
        """Cancel a task. A running task gets SIGTERM, and is cancelled once its log and files have come back."""
        task = cancelling.cancel(user_of(request), self.get_object())
        return Response(self.get_serializer(task).data)

    @extend_schema(request=task_serializers.ExtendSerializer)
    @action(detail=True, methods=["post"])
    @idempotent
    def extend(self, request: Request, pk: str) -> Response:
        """Give a task more time.

        If the end of lent time or a promise to another task is in the way, the reply is 409 and nothing changes.
        """
        task = self.get_object()
        body = validated(task_serializers.ExtendSerializer, request.data, request)
        extended_task = extending.extend(user_of(request), task, body["seconds"])
        return Response(self.get_serializer(extended_task).data)

    @extend_schema(
        parameters=[
            task_serializers.LogQuerySerializer,
            OpenApiParameter("Next-Offset", int, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-State", str, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-Reason", str, OpenApiParameter.HEADER, response=[200]),
            OpenApiParameter("Task-Final", bool, OpenApiParameter.HEADER, response=[200]),
        ],
        responses={(200, "text/plain"): OpenApiTypes.BINARY},
    )
    @action(detail=True)
    def log(self, request: Request, pk: str) -> HttpResponseBase:
        """Read the log from `offset` on. With `wait`, the reply comes when there is more, or the task is final."""
        task = readable_task_or_404(request, pk)
        query = validated(task_serializers.LogQuerySerializer, request.query_params, request)
        response = downloads.log(task, query["offset"])
        if not response.content and not _has_changed(task, query):
            longpoll.defer(response, task.log_channel, query["wait"])
        return response

    @extend_schema(responses=task_serializers.EventSerializer(many=True), filters=False)
    @action(detail=True, pagination_class=EventPagination)
    def events(self, request: Request, pk: str) -> Response:
        """List what has happened to the task, and why."""
        page = self.paginate_queryset(task_records.events(self.get_object()))
        return self.get_paginated_response(task_serializers.EventSerializer(page, many=True).data)

    @extend_schema(
        responses=task_serializers.OutputSerializer(many=True), filters=False, operation_id="tasks_outputs_list"
    )
    @action(detail=True, pagination_class=OutputPagination)
    def outputs(self, request: Request, pk: str) -> Response:
        """List the files that the task made or changed."""
        page = self.paginate_queryset(output_search.list_outputs(readable_task_or_404(request, pk)))
        return self.get_paginated_response(task_serializers.OutputSerializer(page, many=True).data)

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def output(self, request: Request, pk: str, path: str) -> HttpResponseBase:
        """Download one of the task's outputs."""
        return downloads.output_file(readable_task_or_404(request, pk), path)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    def zip(self, request: Request, pk: str) -> HttpResponseBase:
        """Download all of the task's outputs as one ZIP."""
        return downloads.outputs_zip(readable_task_or_404(request, pk))

    @extend_schema(responses={(200, "application/x-tar"): OpenApiTypes.BINARY})
    def tar(self, request: Request, pk: str) -> HttpResponseBase:
        """Download all of the task's outputs as one tar, which can be unpacked while it arrives."""
        task = readable_task_or_404(request, pk)
        return downloads.tar(task, list(outputs.file_entries(task)))

    @extend_schema(responses=task_serializers.WaitCauseSerializer)
    @action(detail=True)
    def ahead(self, request: Request, pk: str) -> Response:
        """Say what a scheduled task waits for."""
        cause = wait_causes.explain(self.get_object())
        return Response(task_serializers.WaitCauseSerializer({"message": cause}).data)

    @extend_schema(responses={204: None})
    @action(detail=True, methods=["delete"])
    def files(self, request: Request, pk: str) -> Response:
        """Delete a task's inputs, outputs, log and secrets. The reply is 409 until the task has ended."""
        retention.delete_files(user_of(request), self.get_object())
        return Response(status=204)


class QuoteView(views.APIView):
    @extend_schema(request=task_body.QuoteBodySerializer, responses=task_serializers.QuoteSerializer)
    def post(self, request: Request) -> Response:
        """Show the reservation that this task would get now, or why it would get none. Nothing is booked."""
        body = validated(task_body.QuoteBodySerializer, request.data, request)
        unsent_bytes = body.pop("unsent_bytes", 0)
        unsent_files = body.pop("unsent_files", 0)
        draft = drafts.draft(user_of(request), **body)
        draft.task.input_bytes += unsent_bytes
        draft.task.input_file_count += unsent_files
        quote = quotes.quote(draft.task)
        return Response(
            task_serializers.QuoteSerializer((quote, draft.notes, suggestions.find(draft.task, quote))).data
        )
