"""The client's tests leave nothing in the real home folder."""

import pytest


@pytest.fixture(autouse=True)
def own_cache_folder(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
