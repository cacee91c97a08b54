"""What the OpenAPI schema cannot work out from the views."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

_CAUSE_SCHEMA = {
    "type": "object",
    "required": ["field", "path", "message"],
    "properties": {
        "field": {"type": "string"},
        "path": {"type": "array", "items": {"oneOf": [{"type": "integer"}, {"type": "string"}]}},
        "message": {"type": "string"},
    },
}
_PROBLEM_SCHEMA = {
    "type": "object",
    "required": ["status", "code", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "code": {"type": "string", "description": "A stable code, for programs."},
        "detail": {"type": "string", "description": "A sentence for people."},
        "errors": {"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}},
        "causes": {"type": "array", "items": _CAUSE_SCHEMA},
    },
}


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "reservations.api.authentication.TokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class Schema(AutoSchema):
    """Add the Idempotency-Key header to every POST, and the problem document to every operation."""

    def get_override_parameters(self) -> list[Any]:
        if self.method != "POST":
            return []
        idempotency_key = OpenApiParameter(
            "Idempotency-Key",
            location=OpenApiParameter.HEADER,
            description="Sending the same request with the same key again, within a day, returns the first reply.",
        )
        return [idempotency_key]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            content = {"application/problem+json": {"schema": _PROBLEM_SCHEMA}}
            operation["responses"]["4XX"] = {"description": "A problem document.", "content": content}
        return operation
