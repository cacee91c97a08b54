from django.http import HttpRequest
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from reservations.models import User
from reservations.services import accounts


def bearer_token(request: HttpRequest) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def user_of(request: HttpRequest) -> User:
    """For a view that only a signed-in user can reach."""
    assert isinstance(request.user, User)
    return request.user


class TokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, None] | None:
        if not (token := bearer_token(request)):
            return None
        if user := accounts.user_of(token):
            return user, None
        raise AuthenticationFailed("That API token is unknown, or has been revoked.", "bad_token")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
