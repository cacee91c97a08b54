from contextlib import closing

import pytest

from tests.support.receivers import Webhook


@pytest.fixture
def hook(settings):
    with closing(Webhook()) as hook:
        settings.NOTIFY_ALLOW = [hook.url, "slack://"]
        yield hook
