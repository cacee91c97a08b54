"""Four days of real work, each from end to end on a site of its own. Nights are seconds long, and GPUs are fake."""

from contextlib import closing

import pytest

from tests.support.browser import set_password
from tests.support.deployment import Site
from tests.support.receivers import Mailbox


@pytest.fixture
def mailbox():
    with closing(Mailbox()) as box:
        yield box


@pytest.fixture
def site(tmp_path, mailbox):
    with Site(tmp_path, mail_url=mailbox.url, heartbeat_seconds=1, time_zone="Europe/Berlin") as site:
        site.root = site.add_user("root", "--admin")
        for name in ("olga", "bo"):
            site.root.ok("PATCH", f"users/{name}/", {"email": f"{name}@example.org"})
        yield site
        logs = site.take_logs()
        assert "Traceback" not in logs, logs


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def page_of(site, chromium):
    """Someone's browser, signed in."""
    return lambda username, **options: set_password(chromium.visitor(site.url, **options), site.password_link(username))
