"""The two promises to users, tested against the code of each release: programs keep working, and data keeps opening."""

import pytest

from tests.support.released import RELEASES, Release


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp(request.param))
