"""Fixtures for the tests of prediction."""

import pytest

from tests.reservations.cast import Person


@pytest.fixture
def admin(world):
    return Person("ada", admin=True)
