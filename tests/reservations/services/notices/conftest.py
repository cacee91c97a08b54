"""Fixtures for the tests of notices."""

from contextlib import closing

import pytest

from tests.support.receivers import Webhook


@pytest.fixture
def webhook(settings):
    with closing(Webhook()) as webhook:
        settings.NOTIFY_ALLOW = [webhook.url, "slack://"]
        yield webhook
