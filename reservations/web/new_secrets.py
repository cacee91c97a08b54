"""Showing a secret that has just been made, such as a token, on a page that is safe to reload or to go back to.

The view that makes the secret redirects. For a few minutes, that one address shows the secret to that one session.
"""

import secrets

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from gputide.core.units import MINUTE
from reservations.services.base import encryption

_SHOWN_SECONDS = 10 * MINUTE
_ID_BYTES = 8


def redirect_to_show(request: HttpRequest, path: str, secret: str) -> HttpResponse:
    secret_id = secrets.token_hex(_ID_BYTES)
    cache.set(_cache_key(request, secret_id), (path, encryption.seal(secret)), _SHOWN_SECONDS)
    return redirect(f"{path}?new={secret_id}")


def find_secret(request: HttpRequest) -> str:
    """Return the secret that this page is to show, or an empty string."""
    secret_id = request.GET.get("new", "")[: 2 * _ID_BYTES]
    if not secret_id.isalnum():
        return ""
    path, sealed_secret = cache.get(_cache_key(request, secret_id), ("", ""))
    return encryption.unseal(sealed_secret) if path == request.path else ""


def _cache_key(request: HttpRequest, secret_id: str) -> str:
    return f"new-secret.{request.session.session_key}.{secret_id}"
