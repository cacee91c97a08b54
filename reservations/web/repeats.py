"""Making each form act once, however often a double click, a reload or the Back button sends it.

Django masks the CSRF token anew for each page that it renders, so the token tells one opening of a form from the next.
A request with the same token and the same fields as an earlier one is a repeat. A form has acted if its reply is a
redirect, so every view must redirect after it has changed something.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from http.cookies import SimpleCookie

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.cache import cache
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme

from gputide.core.units import DAY
from reservations.services.base import encryption
from reservations.services.base.errors import is_outage
from reservations.web.middleware import View

_IN_PROGRESS = "in progress"
_LONGEST_REQUEST_SECONDS = 60
_POLL_SECONDS = 0.05
# A repeat that comes this soon gets the first reply, which its browser has dropped. A later one is told what happened.
_DOUBLE_CLICK = timedelta(seconds=10)


@dataclass(frozen=True)
class _Reply:
    location: str
    sealed_cookies: str
    sent_at: datetime


def act_once(get_response: View) -> View:
    """This middleware must come before that of sessions, so that a reply has its cookies by the time it is stored."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if not _is_form(request):
            return get_response(request)
        key = _fingerprint(request)
        try:
            first_reply = _claim_or_wait_for_reply(key)
        except OperationalError as error:
            if not is_outage(error):
                raise
            return get_response(request)  # The view meets the outage too, and is answered as usual.
        if first_reply:
            return _answer_repeat(request, first_reply)
        response = get_response(request)
        with suppress(OperationalError):  # The reply matters more, and the claim runs out by itself.
            _remember_or_release(key, request, response)
        return response

    return middleware


@login_required
def already_sent(request: HttpRequest) -> HttpResponse:
    result = request.GET.get("result", "")
    return render(request, "web/already_sent.html", {"result": result if _is_on_this_site(result) else "/"})


def _is_form(request: HttpRequest) -> bool:
    if request.method != "POST" or request.path.startswith(("/api/", "/agent/", "/uploads/")):
        return False
    is_preview = "HX-Request" in request.headers and "save" not in request.POST
    # A program may send its cookie as the token, which is the same for all of its requests.
    is_from_a_page = request.POST.get("csrfmiddlewaretoken") not in (None, _csrf_cookie(request))
    return bool(_csrf_cookie(request)) and is_from_a_page and not is_preview


def _csrf_cookie(request: HttpRequest) -> str:
    return request.COOKIES.get(settings.CSRF_COOKIE_NAME, "")


def _fingerprint(request: HttpRequest) -> str:
    files = [(file.name, file.size) for file in request.FILES.getlist("file")]
    parts = json.dumps([request.get_full_path(), _csrf_cookie(request), list(request.POST.lists()), files])
    return "form." + salted_hmac("gputide.form", parts, algorithm="sha256").hexdigest()


def _claim_or_wait_for_reply(key: str) -> _Reply | None:
    """Return None if this request is the one to act. The claim of a server that was killed runs out by itself."""
    give_up_at = time.monotonic() + _LONGEST_REQUEST_SECONDS
    while time.monotonic() < give_up_at:
        stored = cache.get(key)
        if isinstance(stored, _Reply):
            return stored
        if stored is None:
            # The cache also answers False if it cannot write. An owner must be able to reclaim even then.
            is_claimed = cache.add(key, _IN_PROGRESS, _LONGEST_REQUEST_SECONDS)
            if is_claimed or cache.get(key) is None:
                return None
        time.sleep(_POLL_SECONDS)
    return None


def _remember_or_release(key: str, request: HttpRequest, response: HttpResponse) -> None:
    location = response["Location"] if response.status_code == HTTPStatus.FOUND else response.get("HX-Redirect", "")
    if not _is_on_this_site(location):
        cache.delete(key)
        return
    cookies = response.cookies.output(header="", sep="\n")
    kept_seconds = DAY if request.user.is_authenticated else _DOUBLE_CLICK.total_seconds()
    cache.set(key, _Reply(location, encryption.seal(cookies), timezone.now()), kept_seconds)


def _answer_repeat(request: HttpRequest, first_reply: _Reply) -> HttpResponse:
    if timezone.now() - first_reply.sent_at > _DOUBLE_CLICK:
        return _redirect(request, reverse("already_sent", query={"result": first_reply.location}))
    response = _redirect(request, first_reply.location)
    response.cookies = SimpleCookie(encryption.unseal(first_reply.sealed_cookies))
    return response


def _redirect(request: HttpRequest, location: str) -> HttpResponse:
    if "HX-Request" in request.headers:
        return HttpResponse(headers={"HX-Redirect": location})
    return HttpResponseRedirect(location)


def _is_on_this_site(location: str) -> bool:
    return url_has_allowed_host_and_scheme(location, allowed_hosts=None)
