"""What holds for all pages, which are found in the URL table so that a new one cannot be left out."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.html import strip_tags

from reservations.models import Quota, Team
from reservations.services.periodic import cleanup
from reservations.web import urls
from tests.reservations.cast import Person, later
from tests.support.routes import routes

HOSTILE = "<script>alert(1)</script>"
QUERY_PARAMETERS = [
    "q",
    "page",
    "show",
    "array",
    "state",
    "model",
    "memory",
    "day",
    "days",
    "span",
    "basis",
    "host",
    "start",
    "end",
    "gpus",
    "gpu_model",
    "when",
    "moment",
    "time_seconds",
    "first",
    "last",
    "team",
    "end_at",
    "new",
    "result",
]


class Site:
    """A site with hostile text wherever a person can put text."""

    def __init__(self, world, admin):
        self.world = world
        self.admin = admin
        self.client = admin.browser()
        self.size = 0
        self.grow()

    def grow(self):
        """Add one more of everything that a page can list."""
        self.size += 1
        admin = self.admin
        name = f"{HOSTILE}{self.size}"
        lab = self.world.machine(name, models=[name] * 3, hostname=name)
        lab.lend(start=86400, end=90000, rrule="FREQ=DAILY")

        person = Person(f"user{self.size}")
        team = f"team{self.size}"
        members = [person, admin] if self.size == 1 else [person]
        admin.create_team(team, *members)
        admin.ok("PATCH", f"quotas/teams/{team}/", {"gpus": 9})
        admin.ok("PATCH", f"quotas/users/{person.user}/", {"gpus": 9})
        admin.ok("POST", "invitations/", {"email": f"{self.size}@example.org", "team": team})
        admin.ok("POST", "tokens/", {"name": name})

        fields = {"name": name, "command": [name], "host": lab.id}
        finished = admin.book(**fields)
        lab.run(finished, {"<img src=x>.png": b"", "<img src=x>.txt": HOSTILE.encode()})
        lab.start(admin.book(**fields))
        for borrower in (admin, person):
            borrower.book(**fields, not_before=later(3600))
        reclaim = admin.ok("POST", f"{lab.path}reclaim/", {"mode": "drain", "gpu_count": 1})
        self.world.wait(20)
        cleanup.clean_up()

        # The id that fills a route's parameter, by the segment before the parameter.
        self.ids = {
            "tasks": finished.id,
            "hosts": lab.id,
            "reclaims": reclaim["id"],
            "teams": Team.objects.get(name=team).pk,
            "people": person.user.pk,
            "users": person.user.pk,
            "templates": "detect-objects",
        }

    def open_pages(self):
        """Open every page that the ids lead to, and yield its route, its path and the response."""
        for _, route in routes(urls.urlpatterns):
            path = f"/{route}"
            for segment, value in self.ids.items():
                path = re.sub(rf"/{segment}/<[\w:]+>", f"/{segment}/{value}", path)
            if "<" in path:
                continue
            response = self.client.get(path)
            if response.status_code == 200 and not response.streaming:
                yield route, path, response


@pytest.fixture
def site(world, admin):
    return Site(world, admin)


def test_users_text_stays_text_under_a_strict_policy(site):
    responses = [response for _, _, response in site.open_pages()]
    pages = [response for response in responses if response["Content-Type"].startswith("text/html")]
    pages_with_escaped_text = [page for page in pages if "&lt;script&gt;alert" in page.text]
    assert len(pages_with_escaped_text) > 15

    for page in pages:
        assert HOSTILE not in page.text, page.request
        assert "<img src=x" not in page.text, page.request
        policy = page["Content-Security-Policy"]
        if page.request["PATH_INFO"].endswith("/terminal/"):
            policy = policy.replace("style-src 'self' 'unsafe-inline'", "")  # xterm.js writes its own styles.
        assert "default-src 'self'" in policy
        assert "unsafe" not in policy


def test_no_page_shows_the_name_of_a_field_or_advises_a_flag(site):
    admin = site.admin
    admin.ok("PATCH", "users/user1/", {"is_active": False, "may_lend": True, "is_admin": False, "email": ""})
    admin.ok("PATCH", "quotas/users/bo/", dict.fromkeys(Quota.LIMITS, 7200) | {"gpus": 2, "idle_gpus_exempt": True})
    settings = {"cpus": 2, "memory_mib": None, "turnover_seconds": 9, "no_show_seconds": 60, "ssh_address": ""}
    admin.ok("PATCH", f"hosts/{site.ids['hosts']}/", settings | {"lent_to": ["team1"], "gpu_shares": True})
    lab = site.world.machine()
    out_of_memory = admin.book(host=lab.id)
    lab.start(out_of_memory)
    lab.finish(out_of_memory, 137, out_of_memory=True)
    admin.book(time_seconds=40 * 3600)

    for _, path, page in site.open_pages():
        if page["Content-Type"].startswith("text/html"):
            prose = strip_tags(re.sub(r"<(code|pre|textarea|script)\b.*?</\1>", "", page.text, flags=re.DOTALL))
            assert re.findall(r"\b[a-z]+_[a-z_]+\b|\s--[a-z]+|`", prose) == [], path


def test_no_query_string_breaks_a_page(site):
    for _, path, _ in site.open_pages():
        for value in (f'">{HOSTILE}', "\0", "9" * 30, "-1", "²", "0001-01-01", "9999-12-31"):
            response = site.client.get(path, dict.fromkeys(QUERY_PARAMETERS, value))
            assert response.status_code < 500, path
            if "html" in response["Content-Type"]:
                assert HOSTILE not in response.text, path


def test_no_page_takes_more_queries_on_a_larger_site(site):
    def count_queries():
        counts = {}
        for route, path, _ in site.open_pages():
            with CaptureQueriesContext(connection) as captured:
                site.client.get(path)
            counts[route] = len(captured)
        return counts

    site.grow()
    before = count_queries()
    for _ in range(2):
        site.grow()
    assert count_queries() == before
    assert len(before) > 35
