import pytest

HOUR, DAY = 3600, 86400


@pytest.fixture
def lab(world):
    lab = world.machine(models=["RTX 4090"] * 4, lend=False)
    lab.lend(end=200 * DAY)
    return lab


@pytest.fixture
def limit(admin):
    return lambda whose="everyone", **limits: admin.ok("PATCH", f"quotas/{whose}/", limits)
