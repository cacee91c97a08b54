"""API tokens, and the two steps by which a terminal gets its first."""

from typing import cast

from allauth.core import ratelimit
from django.db.models import QuerySet
from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import Throttled
from rest_framework.request import Request
from rest_framework.response import Response

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import InstantField, Strict, optional, validated
from reservations.api.hosts import server_url
from reservations.api.idempotency import idempotent
from reservations.models import ApiToken
from reservations.services.people import tokens


class TokenSerializer(Strict):
    id = serializers.CharField(read_only=True)
    name = serializers.CharField(max_length=100)
    created_at = serializers.DateTimeField(read_only=True)
    expires_at = InstantField(**optional(help_text="No later than the token that makes it."))
    is_current = serializers.SerializerMethodField(help_text="It is the one that this request has.")

    def get_is_current(self, token: ApiToken) -> bool:
        return bool(token == self.context["request"].auth)


class NewTokenSerializer(TokenSerializer):
    token = serializers.CharField(help_text="Shown once.")


class TokenViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Your API tokens."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer

    def get_queryset(self) -> QuerySet[ApiToken]:
        return access.tokens(user_of(self.request))

    @extend_schema(responses={201: NewTokenSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        body = validated(TokenSerializer, request.data, request)
        row, token = tokens.make(user_of(request), **body, made_with=cast(ApiToken, request.auth))
        return Response(self.get_serializer(row).data | {"token": token}, 201)

    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke(user_of(request), self.get_object())
        return Response(status=204)


class LoginSerializer(Strict):
    name = serializers.CharField(max_length=100, write_only=True, help_text="Of the token to be.")
    url = serializers.CharField(read_only=True, help_text="For a person to open.")
    code = serializers.CharField(read_only=True, help_text="That page shows it too.")
    secret = serializers.CharField(read_only=True)


class CollectSerializer(Strict):
    secret = serializers.CharField(max_length=100, write_only=True)
    token = serializers.CharField(read_only=True, allow_null=True, help_text="Null until someone has allowed it.")


class LoginViewSet(viewsets.ViewSet):
    authentication_classes = permission_classes = ()

    @extend_schema(request=LoginSerializer, responses={201: LoginSerializer})
    def create(self, request: Request) -> Response:
        """Ask for a token. Someone who is signed in has 10 minutes to allow it."""
        if not ratelimit.consume(request, action="terminal_login"):
            raise Throttled(detail="Too many logins have come from your address. Try again in 10 minutes.")
        login, secret = tokens.begin_login(**validated(LoginSerializer, request.data, request))
        url = server_url(request) + reverse("terminal_login", args=[login.pk])
        return Response({"url": url, "code": login.code, "secret": secret}, 201)

    @extend_schema(request=CollectSerializer, responses=CollectSerializer)
    @action(detail=False, methods=["post"])
    def collect(self, request: Request) -> Response:
        """Ask again each second. 409 if it was refused, or has expired."""
        return Response({"token": tokens.collect_login(**validated(CollectSerializer, request.data, request))})
