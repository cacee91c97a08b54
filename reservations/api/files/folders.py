"""The routes by which a client sends a folder, so that only the contents which the server lacks travel."""

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core import manifests
from reservations.api.authentication import user_of
from reservations.api.fields import Limited, Strict, hash_field, validated
from reservations.api.parsing import body_as_file, content_length
from reservations.services.files import folders, user_contents

_BYTES = {"application/octet-stream": OpenApiTypes.BINARY}


class FolderSerializer(Strict):
    pages = Limited(
        child=hash_field(),
        min_length=1,
        max_length=manifests.MAX_PAGES,
        write_only=True,
        help_text="The hashes of the manifest's pages, in order.",
    )
    id = serializers.CharField(read_only=True, help_text="An upload's id. It can be used once nothing is missing.")
    missing = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="The hashes of the contents to send."
    )


class BundleReplySerializer(serializers.Serializer):
    damaged = serializers.ListField(child=serializers.CharField(), help_text="Hashes that came with other bytes.")


class ChunkQuerySerializer(serializers.Serializer):
    size_bytes = serializers.IntegerField(min_value=1, max_value=2**62, help_text="Of the whole content.")
    offset = serializers.IntegerField(min_value=0, max_value=2**62, default=0)


class ChunkReplySerializer(serializers.Serializer):
    received_bytes = serializers.IntegerField(help_text="The offset of the next chunk to send.")


class FolderView(views.APIView):
    @extend_schema(request=FolderSerializer, responses=FolderSerializer)
    def post(self, request: Request) -> Response:
        """Offer a folder's manifest. Send what is missing to `contents/`, and offer it again until nothing is.

        The reply is 409 if your quota or the server has no room for what is missing.
        """
        body = validated(FolderSerializer, request.data, request)
        offer = folders.offer(user_of(request), body["pages"])
        return Response({"id": offer.upload.pk, "missing": offer.missing_hashes})


class BundleView(views.APIView):
    @extend_schema(request=_BYTES, responses=BundleReplySerializer, operation_id="contents_send_bundle")
    def put(self, request: Request) -> Response:
        """Send a bundle of small contents."""
        return Response({"damaged": user_contents.receive_bundle(user_of(request), body_as_file(request))})


class ChunkView(views.APIView):
    @extend_schema(
        parameters=[ChunkQuerySerializer],
        request=_BYTES,
        responses=ChunkReplySerializer,
        operation_id="contents_send_chunk",
    )
    def put(self, request: Request, sha256: str) -> Response:
        """Send a chunk of a large content. The hash is checked when the last chunk arrives."""
        query = validated(ChunkQuerySerializer, request.query_params, request)
        received_bytes = user_contents.receive_chunk(
            user_of(request), sha256, body_as_file(request), chunk_bytes=content_length(request), **query
        )
        return Response({"received_bytes": received_bytes})
