"""Every route, asked by everyone who should not get through. A route that is not in the tables fails the test."""

import re

from django.test import Client
from django.urls import get_resolver

from reservations.api.installer import WHEEL_NAME
from tests.support.routes import routes

# All that a route names is bo's or olga's. `cy` is another borrower, in bo's team, to which olga's host is lent.
# `otto` owns another host, and `out` is in no team. A row has what cy, otto and out get.
OWN, HIDDEN, SEEN = (200, 200, 200), (404, 404, 404), (403, 404, 404)
FORBIDDEN, NOT_FOUND_IN_BODY = (403, 403, 403), (400, 400, 400)
API = {
    "GET audit/": OWN,
    "GET datasets/": OWN,
    "POST datasets/": NOT_FOUND_IN_BODY,
    "DELETE datasets/{dataset}/": SEEN,
    "GET destinations/": OWN,
    "POST destinations/": OWN,
    "DELETE destinations/{destination}/": HIDDEN,
    "POST feeds/tasks/": OWN,
    "DELETE feeds/tasks/": OWN,
    "GET history.csv": OWN,
    "POST history/imports/": FORBIDDEN,
    "GET hosts/": OWN,
    "POST hosts/": (403, 200, 403),
    "GET hosts/{host}/": (200, 404, 404),
    "PATCH hosts/{host}/": SEEN,
    "DELETE hosts/{host}/": SEEN,
    "GET hosts/{host}/availability/": (200, 404, 404),
    "POST hosts/{host}/calendars/": SEEN,
    "GET hosts/{host}/events/": SEEN,
    "POST hosts/{host}/join-token/": SEEN,
    "POST hosts/{host}/reclaim/": SEEN,
    "DELETE hosts/{host}/reclaim/": SEEN,
    "GET hosts/{host}/reservations/": SEEN,
    "GET hosts/{host}/telemetry/": SEEN,
    "GET invitations/": OWN,
    "POST invitations/": (403, 403, 400),
    "DELETE invitations/{invitation}/": HIDDEN,
    "GET me/": OWN,
    "PATCH me/": OWN,
    "GET me/quotas/": OWN,
    "GET notices/": OWN,
    "POST notices/read/": OWN,
    "GET quotas/": FORBIDDEN,
    **{
        f"{method} quotas/{whose}/": FORBIDDEN
        for method in ("PATCH", "DELETE")
        for whose in ("everyone", "users/bo", "teams/vision")
    },
    "POST quotes/": (200, 400, 400),
    "GET tasks/": OWN,
    "POST tasks/": (200, 400, 400),
    "POST tasks/bulk/": NOT_FOUND_IN_BODY,
    "POST tasks/cancel/": NOT_FOUND_IN_BODY,
    **{
        f"GET tasks/{{task}}/{part}": HIDDEN
        for part in ("", "events/", "log/", "outputs/", "outputs/result", "outputs.zip", "outputs.tar")
    },
    **{f"POST tasks/{{task}}/{part}/": HIDDEN for part in ("cancel", "extend", "rerun")},
    "DELETE tasks/{task}/files/": HIDDEN,
    "GET teams/": OWN,
    "POST teams/": FORBIDDEN,
    "GET teams/vision/": (200, 200, 404),
    "DELETE teams/vision/": (403, 403, 404),
    "PUT teams/vision/members/bo/": (403, 403, 404),
    "DELETE teams/vision/members/bo/": (403, 403, 404),
    "GET templates/": OWN,
    "GET tokens/": OWN,
    "POST tokens/": OWN,
    "DELETE tokens/{token}/": HIDDEN,
    "GET uploads/": OWN,
    "POST uploads/": OWN,
    **{f"{method} uploads/{{upload}}/": HIDDEN for method in ("GET", "PUT", "DELETE")},
    "GET usage/": OWN,
    "GET usage.csv": OWN,
    "GET users/": OWN,
    "PATCH users/bo/": HIDDEN,
    "GET windows/": OWN,
    "POST windows/": (403, 400, 400),
    **{f"{method} windows/{{window}}/": HIDDEN for method in ("GET", "PATCH", "DELETE")},
}
PAGES = {
    **{f"GET /{page}": OWN for page in ("", "timeline/", "timeline/rows/", "timeline/slot/", "book/", "tasks/")},
    **{f"GET /{page}/": OWN for page in ("notices", "account", "account/password", "invite", "teams", "hosts")},
    **{f"GET /{page}/": OWN for page in ("dashboard", "dashboard/export", "hosts/add")},
    "GET /book/?again={task}": HIDDEN,
    "POST /book/quote/": OWN,
    "POST /book/quote/?again={task}": HIDDEN,
    "POST /uploads/": OWN,
    "PUT /uploads/{upload}/": HIDDEN,
    **{
        f"GET /tasks/{{task}}/{part}": HIDDEN
        for part in ("", "log/", "telemetry/", "results/", "outputs.zip", "outputs/result", "media/result.png")
    },
    **{f"POST /tasks/{{task}}/{part}": HIDDEN for part in ("", "cancel/")},
    "POST /tasks/chosen/": OWN,
    "GET /hosts/{host}/": (200, 404, 404),
    **{
        f"{method} /hosts/{{host}}/{part}/": HIDDEN
        for method in ("GET", "POST")
        for part in (
            "telemetry",
            "agent",
            "settings",
            "remove",
            "lending",
            "lending/once",
            "lending/calendar",
            "reclaim",
        )
    },
    "POST /hosts/{host}/reclaim/undo/": HIDDEN,
    "POST /hosts/{host}/lending/suggested/": HIDDEN,
    "GET /reclaims/{reclaim}/": HIDDEN,
    "POST /windows/{window}/delete/": HIDDEN,
    "POST /invite/{invitation}/withdraw/": HIDDEN,
    "GET /teams/{team}/": (200, 404, 404),
    **{f"POST /teams/{{team}}/{part}/": (302, 404, 404) for part in ("members/{user}/remove", "delete")},
    **{
        f"{method} /{page}/": HIDDEN
        for method in ("GET", "POST")
        for page in (
            *("health", "predictor", "demand", "people", "people/{user}", "audit"),
            *("quotas", "quotas/everyone", "quotas/users/{user}", "quotas/teams/{team}"),
            *("templates", "templates/new", "templates/detect-objects/edit"),
        )
    },
    "GET /tokens/": OWN,
    "POST /tokens/{token}/revoke/": HIDDEN,
    "GET /login/unknown/": HIDDEN,
    "POST /accounts/address/unknown/": HIDDEN,
    "GET /admin/": (302, 302, 302),
}
# What the agent of another host gets.
AGENTS = {
    "POST heartbeat": 200,
    "GET version": 200,
    **{f"GET attempts/{{attempt}}/{part}": 409 for part in ("inputs/{upload}", "saved", "handed-down")},
    **{f"PUT attempts/{{attempt}}/{part}": 409 for part in ("log", "outputs")},
    **{f"POST attempts/{{attempt}}/{part}": 409 for part in ("grant", "finish")},
}
# These need no account. Those that give anything of anyone's need a key, and get a wrong one here.
OPEN = {
    "GET /healthz?web": 200,
    "GET /metrics": 200,
    "GET /api/v1/schema/": 200,
    "GET /api/v1/docs/": 200,
    "GET /api/v1/unknown": 404,
    "POST /api/v1/logins/": 200,
    "POST /api/v1/logins/collect/": 409,
    "GET /agent/v1/install": 200,
    f"GET /agent/v1/{WHEEL_NAME}": 200,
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


def test_the_api(scene):
    def answers(*clients):
        return {route: tuple(scene.ask(client, route, "/api/v1/") for client in clients) for route in API}

    assert answers(*(person.http for person in scene.people)) == API
    assert set(answers(Client(), scene.agent.http, scene.cy.browser()).values()) == {(401, 401, 401)}


def test_the_pages(scene):
    def answers(*clients):
        return {route: tuple(scene.ask(client, route) for client in clients) for route in PAGES}

    assert answers(*(person.browser() for person in scene.people)) == PAGES
    assert set(answers(Client(), scene.agent.http, scene.cy.http).values()) == {(302, 302, 302)}


def test_the_agents_routes(scene):
    def answers(client):
        return {route: scene.ask(client, route, "/agent/v1/") for route in AGENTS}

    assert answers(scene.agent.http) == AGENTS
    for client in (Client(), *(person.http for person in scene.people), scene.cy.browser()):
        assert set(answers(client).values()) == {401}


def test_the_open_routes(scene):
    assert {route: scene.ask(Client(), route) for route in OPEN} == OPEN


def test_no_route_is_left_out():
    asked = set()
    for prefix, table in (("/api/v1/", API), ("/agent/v1/", AGENTS), ("", PAGES), ("", OPEN)):
        for method, path in map(str.split, table):
            route = (
                get_resolver().resolve(prefix + re.sub(r"{\w+}", "1", path.partition("?")[0])).route.removeprefix("^")
            )
            asked |= {(method, route), ("", route)}
    assert set(routes(get_resolver().url_patterns)) - asked == set()
