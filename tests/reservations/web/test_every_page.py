"""What holds for all pages, which are found in the URL table so that a new one cannot be left out."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reservations.models import Team
from reservations.services.periodic import cleanup
from reservations.web import urls
from tests.reservations.cast import Person, later
from tests.support.routes import routes

HOSTILE = "<script>alert(1)</script>"
QUERY = ["q", "page", "show", "array", "state", "model", "memory", "day", "days", "span", "basis", "host", "start"]
QUERY += ["end", "gpus", "gpu_model", "when", "moment", "time_seconds", "first", "last", "team"]


class Site:
    """Wherever a person can put text, it is hostile."""

    def __init__(self, world, admin):
        self.world, self.admin, self.client, self.count = world, admin, admin.browser(), 0
        self.grow()

    def grow(self):
        self.count += 1
        name, admin = f"{HOSTILE}{self.count}", self.admin
        lab, person = self.world.machine(name, models=[name] * 3, hostname=name), Person(f"user{self.count}")
        lab.lend(start=86400, end=90000, rrule="FREQ=DAILY")
        admin.team(team := f"team{self.count}", person, *[admin] * (self.count == 1))
        admin.ok("PATCH", f"quotas/teams/{team}/", {"gpus": 9})
        admin.ok("PATCH", f"quotas/users/{person.user}/", {"gpus": 9})
        admin.ok("POST", "invitations/", {"email": f"{self.count}@example.org", "team": team})
        admin.ok("POST", "tokens/", {"name": name})
        fields = {"name": name, "command": [name], "host": lab.id}
        lab.run(done := admin.book(**fields), {"<img src=x>.png": b"", "<img src=x>.txt": HOSTILE.encode()})
        lab.start(admin.book(**fields))
        for someone in (admin, person):
            someone.book(**fields, not_before=later(3600))
        reclaim = admin.ok("POST", f"{lab.path}reclaim/", {"mode": "drain", "gpu_count": 1})
        self.world.wait(20)
        cleanup.tidy()
        teams = Team.objects.get(name=team).pk
        self.ids = {"tasks": done.id, "hosts": lab.id, "reclaims": reclaim["id"], "teams": teams}
        self.ids |= {"people": person.user.pk, "users": person.user.pk, "templates": "detect-objects"}

    @property
    def pages(self):
        for _, route in routes(urls.urlpatterns):
            path = "/" + re.sub(r"(\w+)/<[\w:]+>", lambda m: f"{m[1]}/{self.ids.get(m[1], '<>')}", route)
            if "<" not in path and (reply := self.client.get(path)).status_code == 200 and not reply.streaming:
                yield route, path


@pytest.fixture
def site(world, admin):
    return Site(world, admin)


def test_users_text_stays_text_under_a_strict_policy(site):
    replies = [site.client.get(path) for _, path in site.pages]
    pages = [reply for reply in replies if reply["Content-Type"].startswith("text/html")]
    assert sum("&lt;script&gt;alert" in page.text for page in pages) > 15
    for page in pages:
        assert (HOSTILE in page.text, "<img src=x" in page.text) == (False, False), page.request
        assert ("default-src 'self'" in (policy := page["Content-Security-Policy"]), "unsafe" in policy) == (
            True,
            False,
        )


def test_no_address_breaks_a_page(site):
    for _, path in site.pages:
        for value in (f'">{HOSTILE}', "\0", "9" * 30, "-1", "²", "0001-01-01", "9999-12-31"):
            reply = site.client.get(path, dict.fromkeys(QUERY, value))
            assert (reply.status_code < 500, HOSTILE in reply.text and "html" in reply["Content-Type"]) == (True, False)


def test_no_page_takes_more_queries_on_a_larger_site(site):
    def queries():
        counts = {}
        for route, path in site.pages:
            with CaptureQueriesContext(connection) as captured:
                site.client.get(path)
            counts[route] = len(captured)
        return counts

    site.grow()
    before = queries()
    for _ in range(2):
        site.grow()
    assert queries() == before
    assert len(before) > 35
