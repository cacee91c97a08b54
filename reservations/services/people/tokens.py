"""API tokens, and letting a terminal have one with nothing pasted."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reservations.messages import AuditMessage
from reservations.models import ApiToken, TerminalLogin, User
from reservations.services.base import events
from reservations.services.base.errors import Conflict, Invalid

LOGIN_LASTS = timedelta(minutes=10)
_MAX_WAITING_LOGINS = 1000


def digest(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough to make a stolen table useless."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(20)}"


@transaction.atomic
def make(
    user: User, name: str, expires_at: datetime | None = None, *, made_with: ApiToken | None = None
) -> tuple[ApiToken, str]:
    """Return the row and the token, which is not stored. It does not outlast the token that it was `made_with`."""
    if expires_at and expires_at <= timezone.now():
        raise Invalid("expires_at", "That time has passed.")
    expires_at = min(filter(None, [expires_at, made_with.expires_at if made_with else None]), default=None)
    token = new_secret("gt")
    events.audit(user, "token_made", AuditMessage.TOKEN_MADE(token=name))
    return ApiToken.objects.create(user=user, name=name, digest=digest(token), expires_at=expires_at), token


@transaction.atomic
def revoke(actor: User, token: ApiToken) -> None:
    events.audit(actor, "token_revoked", AuditMessage.TOKEN_REVOKED(token=str(token), user=token.user.username))
    token.delete()


def find(token: str) -> ApiToken | None:
    return ApiToken.objects.select_related("user").filter(digest=digest(token), user__is_active=True).first()


def begin_login(name: str) -> tuple[TerminalLogin, str]:
    """Return the request, and the secret with which the terminal collects its token."""
    TerminalLogin.objects.exclude(pk__in=logins()).delete()
    if logins().count() >= _MAX_WAITING_LOGINS:
        raise Conflict("too_many_logins", "Too many terminals are waiting. Try again later, or use --token.")
    secret = new_secret("login")
    return TerminalLogin.objects.create(name=name, digest=digest(secret)), secret


def logins() -> QuerySet[TerminalLogin]:
    return TerminalLogin.objects.filter(created_at__gt=timezone.now() - LOGIN_LASTS)


def answer_login(user: User, login: TerminalLogin, *, allowed: bool) -> None:
    unanswered = logins().filter(pk=login.pk, user=None)
    if allowed:
        unanswered.update(user=user)
    else:
        unanswered.delete()


@transaction.atomic
def collect_login(secret: str) -> str | None:
    """The token, once. None for as long as nobody has answered."""
    login = logins().select_for_update().filter(digest=digest(secret)).first()
    if login is None:
        raise Conflict("login_over", "That login was refused, or has expired. Run `gputide login` again.")
    if login.user is None:
        return None
    login.delete()
    return make(login.user, login.name)[1]
