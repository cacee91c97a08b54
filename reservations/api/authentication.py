"""Finding out which user has sent a request, and which task they may read."""

from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from reservations import access
from reservations.models import ApiToken, Task, User
from reservations.services.people import tokens


def bearer_token(request: HttpRequest) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def user_of(request: HttpRequest) -> User:
    """Return the request's user, in a view that only a signed-in user can reach."""
    assert isinstance(request.user, User)
    return request.user


def own_task_or_404(request: HttpRequest, name: str) -> Task:
    return get_object_or_404(access.task_named(user_of(request), name))


def readable_task_or_404(request: HttpRequest, name: str) -> Task:
    """Return one of the user's tasks, or one that is shared with them."""
    task = access.find_readable_task(user_of(request), name)
    if task is None:
        raise Http404
    return task


class TokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ApiToken] | None:
        secret = bearer_token(request)
        if not secret:
            return None
        token = tokens.find(secret)
        if token is None:
            raise AuthenticationFailed("That API token is unknown, or has been revoked.", "bad_token")
        if token.expires_at and token.expires_at <= timezone.now():
            raise AuthenticationFailed("That API token has expired. Run `gputide login` again.", "token_expired")
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
