"""The routes by which a borrower lets others read a task's log and results."""

from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api.authentication import own_task_or_404, user_of
from reservations.api.fields import Strict, TeamField, optional, validated
from reservations.api.idempotency import idempotent
from reservations.api.pagination import page_of, whole_list
from reservations.services.files import sharing


class ShareSerializer(Strict):
    id = serializers.CharField(read_only=True)
    user = serializers.CharField(**optional(max_length=254, help_text="A username or an e-mail address."))
    team = TeamField(**optional(help_text="One of your teams. Give either this or `user`."))
    created_at = serializers.DateTimeField(read_only=True)


class ShareViewSet(viewsets.ViewSet):
    @extend_schema(responses=page_of(ShareSerializer))
    def list(self, request: Request, pk: str) -> Response:
        """List who may read the task's log and results."""
        shares = sharing.list_shares(own_task_or_404(request, pk))
        return whole_list(ShareSerializer(shares, many=True).data)

    @extend_schema(request=ShareSerializer, responses={201: ShareSerializer})
    @idempotent
    def create(self, request: Request, pk: str) -> Response:
        """Let a user or a team read the task's log and results. They see neither its command nor its variables."""
        task = own_task_or_404(request, pk)
        body = validated(ShareSerializer, request.data, request)
        share = sharing.share(user_of(request), task, user=body.get("user") or "", team=body.get("team"))
        return Response(ShareSerializer(share).data, status=201)

    @extend_schema(responses={204: None})
    def destroy(self, request: Request, pk: str, share_id: str) -> Response:
        """Withdraw the sharing."""
        share = sharing.find_share(own_task_or_404(request, pk), share_id)
        if share is None:
            raise Http404
        sharing.withdraw(user_of(request), share)
        return Response(status=204)
