"""Fixtures for the tests of quotas."""

import pytest

from gputide.core.units import DAY


@pytest.fixture
def lab(world):
    lab = world.machine(models=["RTX 4090"] * 4, lend=False)
    lab.lend(end=200 * DAY)
    return lab


@pytest.fixture
def set_quota(admin):
    """A function that changes a quota, which is everyone's unless another is named."""

    def change_quota(whose="everyone", **limits):
        return admin.ok("PATCH", f"quotas/{whose}/", limits)

    return change_quota
