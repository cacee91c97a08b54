"""How the API cuts lists into pages."""

from functools import cache
from typing import Any

from django.core.exceptions import ValidationError
from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response


class Pagination(CursorPagination):
    """Pages with `results` and a link to the `next` one. The newest item comes first."""

    ordering: str | tuple[str, ...] = ("-created_at", "-pk")
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any] | None:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (ValidationError, ValueError):  # The cursor decodes, but not to a position in this list.
            raise NotFound(self.invalid_cursor_message) from None

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        properties = {"results": schema, "next": {"type": "string", "format": "uri", "nullable": True}}
        return {"type": "object", "required": list(properties), "properties": properties}


class EventPagination(Pagination):
    """Pages of rows whose primary keys rise with time."""

    ordering = "-pk"


class SamplePagination(EventPagination):
    page_size = 1000


class OutputPagination(Pagination):
    ordering = "path"
    page_size = 1000


class PartPagination(Pagination):
    """Pages of the parts of an array."""

    ordering = "array_index"


def whole_list(results: Any, status: int = 200) -> Response:
    """Send a whole list in the form of a single page."""
    return Response({"results": results, "next": None}, status=status)


@cache
def page_of(item: type[serializers.Serializer]) -> type[serializers.Serializer]:
    """Make the serializer that describes such a single page in the OpenAPI schema."""
    item_name = item.__name__.removesuffix("Serializer")
    fields = {"results": item(many=True), "next": serializers.URLField(allow_null=True)}
    page_serializer = type(f"{item_name}ListSerializer", (serializers.Serializer,), fields)
    return extend_schema_serializer(many=False)(page_serializer)
