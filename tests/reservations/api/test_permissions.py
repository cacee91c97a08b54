"""Every route is requested by everyone who should not get through. A route that is in no table fails the test."""

import re

from django.test import Client
from django.urls import get_resolver

from reservations.services.agents import agent_wheel
from tests.support.routes import routes

HASH = "a" * 64

# Each row of API and PAGES has the statuses that cy, otto and out get. `Scene` says who they are.
ALLOWED = (200, 200, 200)
HIDDEN = (404, 404, 404)
VISIBLE_TO_TEAM = (403, 404, 404)
FORBIDDEN = (403, 403, 403)
NOT_FOUND_IN_BODY = (400, 400, 400)
API = {
    "GET audit/": ALLOWED,
    "GET datasets/": ALLOWED,
    "POST datasets/": NOT_FOUND_IN_BODY,
    "DELETE datasets/{dataset}/": VISIBLE_TO_TEAM,
    "GET destinations/": ALLOWED,
    "POST destinations/": ALLOWED,
    "DELETE destinations/{destination}/": HIDDEN,
    "POST feeds/tasks/": ALLOWED,
    "DELETE feeds/tasks/": ALLOWED,
    "POST folders/": ALLOWED,
    "PUT contents/": ALLOWED,
    f"PUT contents/{HASH}/?size_bytes=9": ALLOWED,
    "GET history.csv": ALLOWED,
    "POST history/imports/": FORBIDDEN,
    "GET hosts/": ALLOWED,
    "POST hosts/": (403, 200, 403),
    "GET hosts/{host}/": (200, 404, 404),
    "PATCH hosts/{host}/": VISIBLE_TO_TEAM,
    "DELETE hosts/{host}/": VISIBLE_TO_TEAM,
    "GET hosts/{host}/availability/": (200, 404, 404),
    "GET hosts/{host}/awaited/": VISIBLE_TO_TEAM,
    "GET hosts/{host}/paused/": VISIBLE_TO_TEAM,
    "DELETE hosts/{host}/paused/{task}/": VISIBLE_TO_TEAM,
    "POST hosts/{host}/calendars/": VISIBLE_TO_TEAM,
    "GET hosts/{host}/events/": VISIBLE_TO_TEAM,
    "POST hosts/{host}/join-token/": VISIBLE_TO_TEAM,
    "POST hosts/{host}/reclaim/": VISIBLE_TO_TEAM,
    "DELETE hosts/{host}/reclaim/": VISIBLE_TO_TEAM,
    "GET hosts/{host}/reservations/": VISIBLE_TO_TEAM,
    "GET hosts/{host}/telemetry/": VISIBLE_TO_TEAM,
    "GET invitations/": ALLOWED,
    "POST invitations/": (403, 403, 400),
    "DELETE invitations/{invitation}/": HIDDEN,
    "GET me/": ALLOWED,
    "PATCH me/": ALLOWED,
    "GET me/quotas/": ALLOWED,
    "GET notices/": ALLOWED,
    "POST notices/read/": ALLOWED,
    "GET quotas/": FORBIDDEN,
    "PATCH quotas/everyone/": FORBIDDEN,
    "PATCH quotas/users/bo/": FORBIDDEN,
    "PATCH quotas/teams/vision/": FORBIDDEN,
    "DELETE quotas/everyone/": FORBIDDEN,
    "DELETE quotas/users/bo/": FORBIDDEN,
    "DELETE quotas/teams/vision/": FORBIDDEN,
    "POST quotes/": (200, 400, 400),
    "GET tasks/": ALLOWED,
    "GET tasks/{task}/ahead/": HIDDEN,
    "GET tasks/shared/": ALLOWED,
    "GET tasks/{task}/manifest/": HIDDEN,
    "POST tasks/{task}/contents/": HIDDEN,
    "POST tasks/{task}/live-copies/": HIDDEN,
    "GET tasks/{task}/live-copies/{copy}/": HIDDEN,
    "GET tasks/{task}/live-copies/{copy}/manifest/": HIDDEN,
    "POST tasks/{task}/live-copies/{copy}/contents/": HIDDEN,
    "GET tasks/{task}/live-copies/{copy}/outputs.zip": HIDDEN,
    "GET tasks/{task}/shares/": HIDDEN,
    "POST tasks/{task}/shares/": HIDDEN,
    "DELETE tasks/{task}/shares/{share}/": HIDDEN,
    "POST tasks/": (200, 400, 400),
    "POST tasks/bulk/": NOT_FOUND_IN_BODY,
    "POST tasks/cancel/": NOT_FOUND_IN_BODY,
    "GET tasks/{task}/": HIDDEN,
    "GET tasks/{task}/events/": HIDDEN,
    "GET tasks/{task}/log/": HIDDEN,
    "GET tasks/{task}/outputs/": HIDDEN,
    "GET tasks/{task}/outputs/result": HIDDEN,
    "GET tasks/{task}/outputs.zip": HIDDEN,
    "GET tasks/{task}/outputs.tar": HIDDEN,
    "POST tasks/{task}/cancel/": HIDDEN,
    "POST tasks/{task}/extend/": HIDDEN,
    "POST tasks/{task}/rerun/": HIDDEN,
    "POST tasks/{task}/ssh/": HIDDEN,
    "DELETE tasks/{task}/files/": HIDDEN,
    "GET teams/": ALLOWED,
    "POST teams/": FORBIDDEN,
    "GET teams/vision/": (200, 200, 404),
    "DELETE teams/vision/": (403, 403, 404),
    "PUT teams/vision/members/bo/": (403, 403, 404),
    "DELETE teams/vision/members/bo/": (403, 403, 404),
    "GET templates/": ALLOWED,
    "GET tokens/": ALLOWED,
    "POST tokens/": ALLOWED,
    "DELETE tokens/{token}/": HIDDEN,
    "GET uploads/": ALLOWED,
    "POST uploads/": ALLOWED,
    "GET uploads/{upload}/": HIDDEN,
    "PUT uploads/{upload}/": HIDDEN,
    "DELETE uploads/{upload}/": HIDDEN,
    "GET usage/": ALLOWED,
    "GET usage.csv": ALLOWED,
    "GET users/": ALLOWED,
    "PATCH users/bo/": HIDDEN,
    "GET windows/": ALLOWED,
    "POST windows/": (403, 400, 400),
    "GET windows/{window}/": HIDDEN,
    "PATCH windows/{window}/": HIDDEN,
    "DELETE windows/{window}/": HIDDEN,
}
PAGES = {
    "GET /": ALLOWED,
    "GET /timeline/": ALLOWED,
    "GET /timeline/rows/": ALLOWED,
    "GET /timeline/slot/": ALLOWED,
    "GET /book/": ALLOWED,
    "GET /tasks/": ALLOWED,
    "GET /already-sent/": ALLOWED,
    "GET /notices/": ALLOWED,
    "GET /account/": ALLOWED,
    "GET /account/password/": ALLOWED,
    "GET /invite/": ALLOWED,
    "GET /teams/": ALLOWED,
    "GET /hosts/": ALLOWED,
    "GET /dashboard/": ALLOWED,
    "GET /dashboard/export/": ALLOWED,
    "GET /hosts/add/": ALLOWED,
    "GET /book/?again={task}": HIDDEN,
    "POST /book/quote/": ALLOWED,
    "POST /book/quote/?again={task}": HIDDEN,
    "POST /uploads/": ALLOWED,
    "PUT /uploads/{upload}/": HIDDEN,
    "GET /tasks/{task}/": HIDDEN,
    "GET /tasks/{task}/log/": HIDDEN,
    "GET /tasks/{task}/telemetry/": HIDDEN,
    "GET /tasks/{task}/terminal/": HIDDEN,
    "POST /tasks/{task}/terminal/session/": HIDDEN,
    "GET /tasks/{task}/results/": HIDDEN,
    "GET /tasks/{task}/outputs.zip": HIDDEN,
    "GET /tasks/{task}/outputs/result": HIDDEN,
    "GET /tasks/{task}/media/result.png": HIDDEN,
    "GET /tasks/{task}/now/": HIDDEN,
    "POST /tasks/{task}/now/fetch/": HIDDEN,
    "GET /tasks/{task}/now/copies/{copy}/": HIDDEN,
    "GET /tasks/{task}/now/copies/{copy}/outputs.zip": HIDDEN,
    "GET /tasks/{task}/now/files/result": HIDDEN,
    "GET /tasks/{task}/now/media/result.png": HIDDEN,
    "GET /tasks/{task}/data-set/": HIDDEN,
    "POST /tasks/{task}/data-set/": HIDDEN,
    "GET /tasks/{task}/share/": HIDDEN,
    "POST /tasks/{task}/share/": HIDDEN,
    "POST /tasks/{task}/share/{share}/withdraw/": HIDDEN,
    "GET /tasks/shared/": ALLOWED,
    "POST /tasks/{task}/": HIDDEN,
    "POST /tasks/{task}/cancel/": HIDDEN,
    "POST /tasks/chosen/": ALLOWED,
    "GET /hosts/{host}/": (200, 404, 404),
    "GET /hosts/{host}/telemetry/": HIDDEN,
    "GET /hosts/{host}/agent/": HIDDEN,
    "GET /hosts/{host}/settings/": HIDDEN,
    "GET /hosts/{host}/hand-over/": HIDDEN,
    "GET /hosts/{host}/remove/": HIDDEN,
    "GET /hosts/{host}/lending/": HIDDEN,
    "GET /hosts/{host}/lending/once/": HIDDEN,
    "GET /hosts/{host}/lending/calendar/": HIDDEN,
    "GET /hosts/{host}/reclaim/": HIDDEN,
    "POST /hosts/{host}/telemetry/": HIDDEN,
    "POST /hosts/{host}/agent/": HIDDEN,
    "POST /hosts/{host}/settings/": HIDDEN,
    "POST /hosts/{host}/hand-over/": HIDDEN,
    "POST /hosts/{host}/remove/": HIDDEN,
    "POST /hosts/{host}/lending/": HIDDEN,
    "POST /hosts/{host}/lending/once/": HIDDEN,
    "POST /hosts/{host}/lending/calendar/": HIDDEN,
    "POST /hosts/{host}/reclaim/": HIDDEN,
    "POST /hosts/{host}/reclaim/undo/": HIDDEN,
    "POST /hosts/{host}/paused/{task}/end/": HIDDEN,
    "POST /hosts/{host}/lending/suggested/": HIDDEN,
    "GET /reclaims/{reclaim}/": HIDDEN,
    "POST /windows/{window}/delete/": HIDDEN,
    "POST /invite/{invitation}/withdraw/": HIDDEN,
    "GET /teams/{team}/": (200, 404, 404),
    "POST /teams/{team}/members/{user}/remove/": (302, 404, 404),
    "POST /teams/{team}/delete/": (302, 404, 404),
    "GET /health/": HIDDEN,
    "GET /predictor/": HIDDEN,
    "GET /demand/": HIDDEN,
    "GET /people/": HIDDEN,
    "GET /people/{user}/": HIDDEN,
    "GET /audit/": HIDDEN,
    "GET /quotas/": HIDDEN,
    "GET /quotas/everyone/": HIDDEN,
    "GET /quotas/users/{user}/": HIDDEN,
    "GET /quotas/teams/{team}/": HIDDEN,
    "GET /templates/": HIDDEN,
    "GET /templates/new/": HIDDEN,
    "GET /templates/detect-objects/edit/": HIDDEN,
    "POST /health/": HIDDEN,
    "POST /predictor/": HIDDEN,
    "POST /demand/": HIDDEN,
    "POST /people/": HIDDEN,
    "POST /people/{user}/": HIDDEN,
    "POST /audit/": HIDDEN,
    "POST /quotas/": HIDDEN,
    "POST /quotas/everyone/": HIDDEN,
    "POST /quotas/users/{user}/": HIDDEN,
    "POST /quotas/teams/{team}/": HIDDEN,
    "POST /templates/": HIDDEN,
    "POST /templates/new/": HIDDEN,
    "POST /templates/detect-objects/edit/": HIDDEN,
    "GET /tokens/": ALLOWED,
    "POST /tokens/{token}/revoke/": HIDDEN,
    "GET /login/unknown/": HIDDEN,
    "POST /accounts/address/unknown/": HIDDEN,
    "GET /admin/": (302, 302, 302),
}
# What the agent of another host gets.
AGENTS = {
    "POST heartbeat": 200,
    "POST leave": 400,
    "GET version": 200,
    "GET attempts/{attempt}/inputs/{upload}": 409,
    "GET attempts/{attempt}/saved": 409,
    "GET attempts/{attempt}/handed-down": 409,
    "POST attempts/{attempt}/inputs/{upload}/contents": 409,
    "GET attempts/{attempt}/changes/saved": 409,
    "GET attempts/{attempt}/changes/handed-down": 409,
    "POST attempts/{attempt}/changes/contents": 409,
    "PUT attempts/{attempt}/contents/": 409,
    f"PUT attempts/{{attempt}}/contents/{HASH}/": 409,
    "PUT attempts/{attempt}/results": 409,
    "PUT attempts/{attempt}/live-copies/{copy}": 409,
    "POST attempts/{attempt}/live-copies/{copy}/failure": 409,
    "PUT attempts/{attempt}/log": 409,
    "PUT attempts/{attempt}/outputs": 409,
    "POST attempts/{attempt}/grant": 409,
    "POST attempts/{attempt}/finish": 409,
    "POST sessions/unknown": 409,
}
# These routes need no account. Those that lead to someone's data need a key, and get a wrong one here.
OPEN = {
    "GET /healthz?web": 200,
    "GET /metrics": 200,
    "GET /api/v1/schema/": 200,
    "GET /api/v1/docs/": 200,
    "GET /api/v1/unknown": 404,
    "POST /api/v1/logins/": 200,
    "POST /api/v1/logins/collect/": 409,
    "GET /agent/v1/install": 200,
    f"GET /agent/v1/{agent_wheel.NAME}": 200,
    "GET /agent/v1/served-agent": 200,
    "GET /agent/v1/join-token": 403,
    "POST /agent/v1/join": 403,
    "GET /calendars/wrong.ics": 404,
    "GET /setup/wrong/": 404,
    "GET /invitations/wrong/": 404,
    "GET /accounts/login/": 200,
    "GET /accounts/logout/": 302,
    "GET /accounts/inactive/": 200,
    "GET /accounts/password/": 200,
    "GET /accounts/password/MQ/wrong/": 200,
    "POST /accounts/oidc/sso/login/": 404,
    "GET /accounts/oidc/sso/login/callback/": 404,
}


def statuses_by_route(scene, clients, table, prefix=""):
    """Request each route of a table with each client."""
    statuses = {}
    for route in table:
        statuses[route] = tuple(scene.status_of(client, route, prefix) for client in clients)
    return statuses


def test_the_api_lets_through_only_those_who_may(scene):
    with_tokens = [person.http for person in scene.people]
    assert statuses_by_route(scene, with_tokens, API, "/api/v1/") == API

    without_tokens = [Client(), scene.agent.http, scene.cy.browser()]
    statuses = statuses_by_route(scene, without_tokens, API, "/api/v1/")
    assert set(statuses.values()) == {(401, 401, 401)}


def test_the_pages_let_through_only_those_who_may(scene):
    signed_in = [person.browser() for person in scene.people]
    assert statuses_by_route(scene, signed_in, PAGES) == PAGES

    not_signed_in = [Client(), scene.agent.http, scene.cy.http]
    statuses = statuses_by_route(scene, not_signed_in, PAGES)
    assert set(statuses.values()) == {(302, 302, 302)}


def test_the_agents_routes_let_through_only_the_right_agent(scene):
    def answers(client):
        return {route: scene.status_of(client, route, "/agent/v1/") for route in AGENTS}

    assert answers(scene.agent.http) == AGENTS

    for client in (Client(), *(person.http for person in scene.people), scene.cy.browser()):
        assert set(answers(client).values()) == {401}


def test_the_open_routes_need_no_account_and_leak_nothing(scene):
    assert {route: scene.status_of(Client(), route) for route in OPEN} == OPEN


def test_no_route_is_left_out():
    resolver = get_resolver()
    covered = set()
    for prefix, table in (("/api/v1/", API), ("/agent/v1/", AGENTS), ("", PAGES), ("", OPEN)):
        for entry in table:
            method, url = entry.split()
            path_pattern, _, _ = url.partition("?")
            path = prefix + re.sub(r"{\w+}", "1", path_pattern)
            route = resolver.resolve(path).route.removeprefix("^")
            covered.add((method, route))
            covered.add(("", route))  # Only the API's views are listed with their methods.
    assert set(routes(resolver.url_patterns)) - covered == set()
