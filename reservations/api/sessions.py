"""The routes at which a borrower and a host open the two ends of a session. `reservations.relay` calls them."""

from django.http import HttpRequest, HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.views import APIView

from reservations.api.agents.common import agent_route, reply, serving_agent_required
from reservations.api.authentication import own_task_or_404, user_of
from reservations.models import ApiToken, Host
from reservations.services.agents import sessions
from reservations.services.base.errors import Conflict

WEB_SERVER_KEY = "gputide.web_server_url"
"""The relay puts its own address under this key into the ASGI scope. A request that is no WebSocket lacks it."""


def web_server_url(request: HttpRequest) -> str:
    url = request.META.get("asgi.scope", {}).get(WEB_SERVER_KEY)
    if not url:
        raise Conflict("websocket_required", "This address takes only a WebSocket.")
    return str(url)


class SshView(APIView):
    @extend_schema(exclude=True)
    def post(self, request: Request, pk: str) -> HttpResponse:
        task = own_task_or_404(request, pk)
        assert isinstance(request.auth, ApiToken)
        url = web_server_url(request)
        return reply(sessions.request(user_of(request), task, url, token=request.auth, browser_session_key=None))


@agent_route("POST")
@serving_agent_required
def host_dials_in(request: HttpRequest, host: Host, session_id: str) -> HttpResponse:
    web_server_url(request)
    session_request = sessions.take_request(host, session_id)
    return reply({"web_server_url": session_request.web_server_url, "key": session_request.key})
