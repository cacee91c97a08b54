"""Single sign-on. A person is known by issuer and subject alone, so an address never joins two accounts."""

import hashlib
import re
from itertools import chain, count
from typing import Any, NoReturn

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from allauth.socialaccount.providers.openid_connect import views
from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from reservations.messages import AuditMessage
from reservations.models import User
from reservations.services.base import events
from reservations.services.base.errors import Forbidden, Refused
from reservations.services.people import accounts, directory, invitations

INVITATION = "invitation"
"""In the session: the id of the invitation whose link has been followed."""


class Provider(OpenIDConnectProvider):
    def extract_uid(self, data: dict[str, Any]) -> str:
        """Another issuer may well have the same subjects, for other people."""
        return hashlib.sha256(f"{settings.OIDC_ISSUER} {super().extract_uid(data)}".encode()).hexdigest()


class Adapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        email = _verified_email(sociallogin)
        if sociallogin.state.get("process") == "connect":
            if sociallogin.is_existing and sociallogin.user != request.user:
                _refuse(request, "That sign-on belongs to another account here.")
            if isinstance(request.user, User):
                events.audit(
                    request.user, "sign_on_connected", AuditMessage.SIGN_ON_CONNECTED(provider=settings.OIDC_NAME)
                )
                messages.success(request, f"You can now sign in with {settings.OIDC_NAME}.")
        elif not sociallogin.is_existing:
            try:
                _admit(request, sociallogin, email)
            except Refused as refusal:
                _refuse(request, str(refusal))
        elif email and sociallogin.user.email.lower() in ("", email.lower()):  # never over one of their own choosing
            accounts.set_address(sociallogin.user, email)

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        _refuse(request, f"Signing in with {settings.OIDC_NAME} was cancelled, or did not work.")

    def get_connect_redirect_url(self, request: HttpRequest, socialaccount: object) -> str:
        return reverse("profile")


@require_POST
def begin(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        response: HttpResponse = views.login(request, provider_id)
    except OSError:  # which the errors of `requests` are
        messages.error(request, f"The provider of {settings.OIDC_NAME} does not answer. Try again later.")
        return redirect("account_login")
    return response


@transaction.atomic
def _admit(request: HttpRequest, sociallogin: SocialLogin, email: str) -> None:
    name = _free_name(sociallogin.user.username or sociallogin.user.email.partition("@")[0])
    if invitation := invitations.for_newcomer(request.session.get(INVITATION, ""), email):
        user = invitations.accept_as_new(invitation, name, None, email)
    elif settings.OIDC_SIGNUP == "anyone":
        user = accounts.add_user(name, email=email)
    else:
        by_link = "" if email else f" Open it by its link, since {settings.OIDC_NAME} does not confirm your address."
        raise Forbidden(
            "not_invited",
            f"You need an invitation first.{by_link} If you have an account with a password, sign in with that, and "
            f"connect {settings.OIDC_NAME} on the Account page.",
        )
    sociallogin.connect(request, user)


def _free_name(wanted: str) -> str:
    base = re.sub(r"[^\w.@+-]", "", wanted, flags=re.ASCII)[:100] or "user"
    names = chain([base], (f"{base}{number}" for number in count(2)))
    return next(name for name in names if not directory.is_username_taken(name))


def _verified_email(sociallogin: SocialLogin) -> str:
    email = next((str(address.email) for address in sociallogin.email_addresses if address.verified), "")
    email = email or _email_vouched_for_by_entra(sociallogin)
    try:
        validate_email(email)
    except ValidationError:
        return ""
    return email if len(email) <= 254 else ""


def _email_vouched_for_by_entra(sociallogin: SocialLogin) -> str:
    """Microsoft Entra sends no `email_verified`. Its optional claim `xms_edov` says that the domain's owner gave it."""
    claims = sociallogin.account.extra_data.get("id_token", {})
    is_vouched_for = str(claims.get("xms_edov")).lower() in ("true", "1")
    return str(claims.get("email", "")) if is_vouched_for else ""


def _refuse(request: HttpRequest, message: str) -> NoReturn:
    messages.error(request, message)
    raise ImmediateHttpResponse(redirect("account_login"))
