"""The route that lists the ready-made tasks."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.templates.definitions import Template
from reservations.services.tasks import templates


class ParameterSerializer(serializers.Serializer):
    type = serializers.CharField(help_text="integer, number, boolean, choice, text or model.")
    label = serializers.CharField()  # type: ignore[assignment]
    help = serializers.CharField()
    required = serializers.BooleanField(source="is_required")  # type: ignore[assignment]
    default = serializers.JSONField(allow_null=True)
    min = serializers.FloatField(allow_null=True)
    max = serializers.FloatField(allow_null=True)
    choices = serializers.ListField(child=serializers.CharField())


class TemplateSerializer(serializers.Serializer):
    name = serializers.CharField()
    title = serializers.CharField(source="definition.title")
    description = serializers.CharField(source="definition.description")
    reads_videos = serializers.BooleanField(source="definition.reads_videos")
    params = serializers.DictField(source="definition.params", child=ParameterSerializer())
    defaults = serializers.SerializerMethodField(help_text="Default values for the fields of a task's body.")
    script = serializers.CharField()

    def get_defaults(self, template: Template) -> dict[str, Any]:
        return dict(msgspec.to_builtins(template.definition.defaults))


class TemplatePageSerializer(serializers.Serializer):
    results = TemplateSerializer(many=True)
    next = serializers.CharField(allow_null=True)


class TemplatesView(views.APIView):
    @extend_schema(responses=TemplatePageSerializer)
    def get(self, request: Request) -> Response:
        """List the ready-made tasks. Book one by giving `template` and `params` in place of `command`."""
        page = {"results": templates.available().values(), "next": None}
        return Response(TemplatePageSerializer(page).data)
