"""Stories of people's work, each on a site of its own. Nights are seconds long, and GPUs are simulated."""

from contextlib import closing

import pytest

from tests.support.browser import set_password
from tests.support.deployment import Site
from tests.support.receivers import Mailbox


@pytest.fixture
def mailbox():
    with closing(Mailbox()) as mailbox:
        yield mailbox


@pytest.fixture
def site(tmp_path, mailbox, prepared):
    with Site(
        tmp_path, prepared=prepared, mail_url=mailbox.url, heartbeat_seconds=1, time_zone="Europe/Berlin"
    ) as site:
        yield site
        site.assert_no_traceback()


@pytest.fixture
def signed_in_page(site, chromium, prepared):
    """A function that opens a page in which the given user is signed in."""

    def open_page(username, **options):
        return set_password(chromium.visitor(site.url, **options), prepared.password_paths[username])

    return open_page
