"""API tokens, and the login by which a terminal gets one after its user approves in the browser."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reservations.messages import AuditMessage
from reservations.models import ApiToken, TerminalLogin, User
from reservations.services.base import events
from reservations.services.base.errors import Conflict, Invalid

_LOGIN_LIFETIME = timedelta(minutes=10)
_MAX_WAITING_LOGINS = 1000
_SECRET_BYTES = 20


def digest(token: str) -> str:
    """Return the hash that is stored for a secret. Secrets are long and random, so a fast hash is safe enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(_SECRET_BYTES)}"


def find_secrets(prefix: str, text: str) -> list[str]:
    """Return everything in a text that has the form of a `new_secret` with this prefix."""
    return re.findall(f"{prefix}_[0-9a-f]+", text)


@transaction.atomic
def make(
    user: User, name: str, expires_at: datetime | None = None, *, made_with: ApiToken | None = None
) -> tuple[ApiToken, str]:
    """Make an API token. Return its row together with its secret, which is not stored.

    The new token expires no later than the token that it was `made_with`.
    """
    if expires_at and expires_at <= timezone.now():
        raise Invalid("expires_at", "That time has passed.")
    latest_expiry = made_with.expires_at if made_with else None
    if latest_expiry and (expires_at is None or expires_at > latest_expiry):
        expires_at = latest_expiry
    secret = new_secret("gt")
    events.audit(user, "token_made", AuditMessage.TOKEN_MADE(token=name))
    token = ApiToken.objects.create(user=user, name=name, digest=digest(secret), expires_at=expires_at)
    return token, secret


@transaction.atomic
def revoke(actor: User, token: ApiToken) -> None:
    events.audit(actor, "token_revoked", AuditMessage.TOKEN_REVOKED(token=str(token), user=token.user.username))
    token.delete()


def find(secret: str) -> ApiToken | None:
    """Return the token with this secret, if its user is active. The caller checks whether it has expired."""
    try:
        return ApiToken.objects.select_related("user").get(digest=digest(secret), user__is_active=True)
    except ApiToken.DoesNotExist:
        return None


def begin_login(name: str) -> tuple[TerminalLogin, str]:
    """Store a terminal's request to log in. Return it together with the secret with which it collects its token."""
    expired = TerminalLogin.objects.exclude(pk__in=logins())
    expired.delete()
    if logins().count() >= _MAX_WAITING_LOGINS:
        raise Conflict("too_many_logins", "Too many terminals are waiting. Try again later, or use --token.")
    secret = new_secret("login")
    login = TerminalLogin.objects.create(name=name, digest=digest(secret))
    return login, secret


def logins() -> QuerySet[TerminalLogin]:
    """Return the requests to log in that have not expired."""
    return TerminalLogin.objects.filter(created_at__gt=timezone.now() - _LOGIN_LIFETIME)


def answer_login(user: User, login: TerminalLogin, *, allowed: bool) -> None:
    unanswered = logins().filter(pk=login.pk, user=None)
    if allowed:
        unanswered.update(user=user)
    else:
        unanswered.delete()


@transaction.atomic
def collect_login(secret: str) -> str | None:
    """Return the secret of a new API token for an approved login, once. Return None while nobody has answered."""
    login = logins().select_for_update().filter(digest=digest(secret)).first()
    if login is None:
        raise Conflict("login_over", "That login was refused, or has expired. Run `gputide login` again.")
    if login.user is None:
        return None
    login.delete()
    _, token_secret = make(login.user, login.name)
    return token_secret
