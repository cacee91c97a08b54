"""The two promises to users, tested against the code of each release: programs keep working, and data keeps opening."""

import pytest

from tests.support.released import RELEASES, Release

# A release's tests go to one xdist worker, so that it is unpacked and compiled once.
_RELEASES = [pytest.param(commit, marks=pytest.mark.xdist_group(commit)) for commit in RELEASES]


@pytest.fixture(scope="session", params=_RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp(request.param))
