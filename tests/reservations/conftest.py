"""Fixtures for the tests of the Django app."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
import time_machine

from reservations.services.lent_time import fleet_cache
from tests.reservations.cast import Person, World
from tests.support.receivers import Mailbox

NOON_ON_A_MONDAY = datetime(2027, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def clock(monkeypatch):
    # Every test begins at the same moment, so what an earlier one has cached would still seem fresh.
    monkeypatch.setattr(fleet_cache, "_offer", None)
    fleet_cache.usual_tasks.cache_clear()
    with time_machine.travel(NOON_ON_A_MONDAY, tick=False) as traveller:
        yield traveller


@pytest.fixture
def world(db, clock):
    return World(clock)


@pytest.fixture
def owner(world):
    return world.owner


@pytest.fixture
def bo(world):
    """The borrower."""
    return world.borrower


@pytest.fixture
def outsider(world):
    """Another user, who may lend hosts of their own."""
    return Person("otto", owner=True)


@pytest.fixture
def lab(world):
    """A host with one GPU, lent for the next ten hours."""
    return world.machine()


@pytest.fixture
def admin(world):
    return Person("root", admin=True)


@pytest.fixture
def mailbox(settings):
    with closing(Mailbox()) as box:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.MAIL_SERVER = {"host": "127.0.0.1", "port": box.port}
        settings.PUBLIC_URL = "http://testserver"
        yield box


@pytest.fixture
def stored_files(settings, tmp_path):
    """A function that returns the contents of all the files in storage, sorted."""
    settings.MEDIA_ROOT = tmp_path
    return lambda: sorted(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def committed(django_capture_on_commit_callbacks):
    """A context manager that runs the on-commit callbacks, which a test's transaction would otherwise never reach."""
    return lambda: django_capture_on_commit_callbacks(execute=True)
