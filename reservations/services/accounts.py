"""Users and their API tokens."""

import hashlib
import secrets

from django.core.exceptions import ValidationError
from django.db import transaction

from reservations.models import ApiToken, User
from reservations.services.errors import Conflict, Invalid


def digest(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough to make a stolen table useless."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(20)}"


def add_user(name: str, *, owner: bool = False, admin: bool = False, password: str | None = None) -> User:
    if User.objects.filter(username__iexact=name).exists():
        raise Conflict("name_taken", f"There is already a user named {name}.", field="username")
    user = User(username=name, is_owner=owner or admin, is_staff=admin, is_superuser=admin)
    user.set_password(password)
    try:
        user.full_clean()
    except ValidationError as error:
        raise Invalid("username", " ".join(error.messages)) from None
    user.save()
    return user


def needs_admin() -> bool:
    return not User.objects.filter(is_superuser=True).exists()


@transaction.atomic
def add_first_admin(name: str, password: str) -> User:
    if not needs_admin():
        raise Conflict("already_set_up", "This server already has an admin.")
    return add_user(name, admin=True, password=password)


def make_token(user: User, name: str) -> str:
    """Return the token, which is not stored and cannot be shown again."""
    token = new_secret("gt")
    ApiToken.objects.create(user=user, name=name, digest=digest(token))
    return token


def revoke_token(user: User, token_id: str) -> None:
    user.tokens.filter(pk=token_id).delete()


def user_of(token: str) -> User | None:
    return User.objects.filter(tokens__digest=digest(token), is_active=True).first()
