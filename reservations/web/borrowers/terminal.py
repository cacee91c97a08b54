"""The page with a terminal in a running task."""

from csp.constants import UNSAFE_INLINE
from csp.decorators import csp_update
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from reservations.api.agents.common import reply
from reservations.api.authentication import user_of
from reservations.api.problems import problem
from reservations.api.sessions import web_server_url
from reservations.services.agents import sessions
from reservations.services.base.errors import Refused
from reservations.web.borrowers.tasks import get_task_or_404


@login_required
@csp_update({"style-src": [UNSAFE_INLINE]})  # type: ignore[arg-type]
def page(request: HttpRequest, pk: str) -> HttpResponse:
    """This page allows inline styles, because xterm.js writes its colours and its sizes into them."""
    task = get_task_or_404(request, pk)
    return render(request, "web/borrowers/terminal.html", {"task": task, "obstacle": sessions.find_obstacle(task)})


@csrf_exempt
@login_required
@require_POST
def open_session(request: HttpRequest, pk: str) -> HttpResponse:
    """A WebSocket carries no CSRF token, so the browser's word on which page has opened it is checked instead."""
    task = get_task_or_404(request, pk)
    if request.headers.get("Origin") != f"{request.scheme}://{request.get_host()}":
        return problem(403, "wrong_origin", "Only this site's own page may open a terminal.")
    try:
        url = web_server_url(request)
        key = request.session.session_key
        return reply(sessions.request(user_of(request), task, url, token=None, browser_session_key=key))
    except Refused as refusal:
        return problem(refusal.status, refusal.code, str(refusal))
