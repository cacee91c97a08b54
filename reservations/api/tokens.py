"""API tokens, and the two steps by which a terminal gets its first token."""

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
from reservations.api.idempotency import idempotent
from reservations.api.links import server_url
from reservations.models import ApiToken
from reservations.services.people import tokens


class TokenSerializer(Strict):
    id = serializers.CharField(read_only=True)
    name = serializers.CharField(max_length=100)
    created_at = serializers.DateTimeField(read_only=True)
    expires_at = InstantField(**optional(help_text="It cannot be later than that of the token in use."))
    is_current = serializers.SerializerMethodField(help_text="Whether this request was sent with this token.")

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
        """Make a token. Its secret is shown once."""
        body = validated(TokenSerializer, request.data, request)
        current_token = cast(ApiToken, request.auth)
        token, secret = tokens.make(user_of(request), **body, made_with=current_token)
        return Response(self.get_serializer(token).data | {"token": secret}, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        tokens.revoke(user_of(request), self.get_object())
        return Response(status=204)


class LoginSerializer(Strict):
    name = serializers.CharField(max_length=100, write_only=True, help_text="The name for the new token.")
    url = serializers.CharField(read_only=True, help_text="The page on which a person allows the login.")
    code = serializers.CharField(read_only=True, help_text="That page shows the same code.")
    secret = serializers.CharField(read_only=True)


class CollectSerializer(Strict):
    secret = serializers.CharField(max_length=100, write_only=True)
    token = serializers.CharField(read_only=True, allow_null=True, help_text="Null until someone has allowed it.")


class LoginViewSet(viewsets.ViewSet):
    authentication_classes = ()
    permission_classes = ()

    @extend_schema(request=LoginSerializer, responses={201: LoginSerializer})
    def create(self, request: Request) -> Response:
        """Ask for a token. Someone who is signed in has 10 minutes to allow it."""
        if not ratelimit.consume(request, action="terminal_login"):
            raise Throttled(detail="Too many logins have come from your address. Try again in 10 minutes.")
        body = validated(LoginSerializer, request.data, request)
        login, secret = tokens.begin_login(**body)
        url = server_url(request) + reverse("terminal_login", args=[login.pk])
        return Response({"url": url, "code": login.code, "secret": secret}, status=201)

    @extend_schema(request=CollectSerializer, responses=CollectSerializer)
    @action(detail=False, methods=["post"])
    def collect(self, request: Request) -> Response:
        """Collect the token. Ask each second until it comes. The reply is 409 if the login was refused or expired."""
        body = validated(CollectSerializer, request.data, request)
        return Response({"token": tokens.collect_login(**body)})
