"""The suite's command-line options, and the fixtures that all of its folders share."""

import gc

import dj_database_url
import pytest
from django.db import connections
from hypothesis import settings

from tests.support import needs, skips
from tests.support.servers import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--database", choices=["sqlite", "postgresql"], default="sqlite", help="for the Django app's tests"
    )
    parser.addoption("--require-all", action="store_true", help="fail, rather than skip, where a program is missing")


def pytest_configure(config):
    needs.fail_if_missing = config.getoption("--require-all")


def pytest_collection_finish():
    """Spare the garbage collector from walking all that has been imported, as the server does."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_unconfigure(config):
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        for line in skips.summary(reporter.stats.get("skipped", [])):
            reporter.write_line(line)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    """Point Django at a throwaway PostgreSQL under `--database postgresql`. This overrides pytest-django's fixture."""
    if request.config.getoption("--database") == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        connections.settings["default"].update(dj_database_url.parse(url), OPTIONS={})
        connections.settings["default"]["TEST"]["NAME"] = None
        del connections["default"]
