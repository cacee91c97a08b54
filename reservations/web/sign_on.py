"""Single sign-on.

A person is known by issuer and subject alone, so an e-mail address never joins two accounts.
"""

import hashlib
import logging
import re
import secrets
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
from reservations.services.base import events, user_lookup
from reservations.services.base.errors import Forbidden, Refused
from reservations.services.people import accounts, invitations

logger = logging.getLogger(__name__)

INVITATION_SESSION_KEY = "invitation"
"""Under this key, the session has the id of the invitation whose link has been followed."""

_NONCES_SESSION_KEY = "sign_on_nonces"
_MAX_OPEN_SIGN_ONS = 5
_MAX_USERNAME_STEM_LENGTH = 100
_MAX_EMAIL_LENGTH = 254


class Provider(OpenIDConnectProvider):
    def get_auth_params_from_request(self, request: HttpRequest, action: str) -> dict[str, str]:
        """Send a nonce. The standard makes it optional for this flow, but some providers demand it."""
        nonce = secrets.token_urlsafe()
        nonces = [*request.session.get(_NONCES_SESSION_KEY, []), nonce]
        request.session[_NONCES_SESSION_KEY] = nonces[-_MAX_OPEN_SIGN_ONS:]
        return {**super().get_auth_params_from_request(request, action), "nonce": nonce}

    def extract_uid(self, data: dict[str, Any]) -> str:
        """Include the issuer in the id, because another issuer may use the same subjects for other people."""
        subject = super().extract_uid(data)
        return hashlib.sha256(f"{settings.OIDC_ISSUER} {subject}".encode()).hexdigest()


class Adapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        nonce = sociallogin.account.extra_data.get("id_token", {}).get("nonce")
        if nonce and nonce not in request.session.get(_NONCES_SESSION_KEY, []):
            self.on_authentication_error(request, error="The provider's reply is for another browser.")
        email = _verified_email(sociallogin)
        if sociallogin.state.get("process") == "connect":
            _check_and_record_connection(request, sociallogin)
        elif sociallogin.is_existing:
            _adopt_address(sociallogin.user, email)
        else:
            try:
                _create_account(request, sociallogin, email)
            except Refused as refusal:
                _refuse(request, str(refusal))

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        cause = kwargs.get("exception") or request.GET.get("error") or kwargs.get("error")
        logger.warning("Single sign-on has failed: %r", str(cause))
        _refuse(request, f"Signing in with {settings.OIDC_NAME} was cancelled, or did not work.")

    def get_connect_redirect_url(self, request: HttpRequest, socialaccount: object) -> str:
        return reverse("profile")


@require_POST
def begin(request: HttpRequest, provider_id: str) -> HttpResponse:
    """Send the browser to the provider."""
    try:
        response: HttpResponse = views.login(request, provider_id)
    except OSError:  # The errors of `requests` are OSErrors.
        messages.error(request, f"The provider of {settings.OIDC_NAME} does not answer. Try again later.")
        return redirect("account_login")
    return response


def _check_and_record_connection(request: HttpRequest, sociallogin: SocialLogin) -> None:
    """Handle a signed-in user who connects the sign-on to their account."""
    if sociallogin.is_existing and sociallogin.user != request.user:
        _refuse(request, "That sign-on belongs to another account here.")
    if isinstance(request.user, User):
        events.audit(request.user, "sign_on_connected", AuditMessage.SIGN_ON_CONNECTED(provider=settings.OIDC_NAME))
        messages.success(request, f"You can now sign in with {settings.OIDC_NAME}.")


def _adopt_address(user: User, email: str) -> None:
    """Give the user the provider's address, unless they have chosen another one themselves."""
    if email and user.email.lower() in ("", email.lower()):
        accounts.set_address(user, email)


@transaction.atomic
def _create_account(request: HttpRequest, sociallogin: SocialLogin, email: str) -> None:
    """Make an account for a newcomer, if they are invited or anyone may sign up."""
    for address in sociallogin.email_addresses:  # To refuse someone, even an address that is not verified will do.
        accounts.check_that_address_is_no_leavers(str(address.email))
    accounts.check_that_address_is_no_leavers(email)
    wanted_username = sociallogin.user.username or sociallogin.user.email.partition("@")[0]
    username = _free_username(wanted_username)
    invitation_id = request.session.get(INVITATION_SESSION_KEY, "")
    if invitation := invitations.for_newcomer(invitation_id, email):
        user = invitations.accept_as_new(invitation, username, None, email)
    elif settings.OIDC_SIGNUP == "anyone":
        user = accounts.add_user(username, email=email)
    else:
        link_hint = "" if email else f" Open it by its link, since {settings.OIDC_NAME} does not confirm your address."
        raise Forbidden(
            "not_invited",
            f"You need an invitation first.{link_hint} If you have an account with a password, sign in with that, and "
            f"connect {settings.OIDC_NAME} on the Account page.",
        )
    sociallogin.connect(request, user)


def _free_username(wanted: str) -> str:
    """Make a valid username from `wanted`, and add a number if it is taken."""
    valid_characters = re.sub(r"[^\w.@+-]", "", wanted, flags=re.ASCII)
    stem = valid_characters[:_MAX_USERNAME_STEM_LENGTH] or "user"
    username = stem
    number = 1
    while user_lookup.is_name_taken(username):
        number += 1
        username = f"{stem}{number}"
    return username


def _verified_email(sociallogin: SocialLogin) -> str:
    """Return the address that the provider has verified, or an empty string if there is no valid one."""
    verified = [str(address.email) for address in sociallogin.email_addresses if address.verified]
    email = verified[0] if verified else _email_vouched_for_by_entra(sociallogin)
    try:
        validate_email(email)
    except ValidationError:
        return ""
    return email if len(email) <= _MAX_EMAIL_LENGTH else ""


def _email_vouched_for_by_entra(sociallogin: SocialLogin) -> str:
    """Microsoft Entra sends no `email_verified`. Its optional claim `xms_edov` says that the domain's owner gave it."""
    claims = sociallogin.account.extra_data.get("id_token", {})
    is_vouched_for = str(claims.get("xms_edov")).lower() in ("true", "1")
    return str(claims.get("email", "")) if is_vouched_for else ""


def _refuse(request: HttpRequest, message: str) -> NoReturn:
    messages.error(request, message)
    raise ImmediateHttpResponse(redirect("account_login"))
