"""Fixtures for the tests of the API."""

import pytest

from tests.reservations.api.scene import Scene


@pytest.fixture
def scene(world, admin, outsider, settings):
    settings.NOTIFY_ALLOW = ["json://127.0.0.1"]
    return Scene(world, admin, outsider)
