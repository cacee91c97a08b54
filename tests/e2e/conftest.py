import pytest

from tests.support import browser
from tests.support.deployment import Site

# Each xdist worker has an embedded site. The few tests of the production one go to a single worker.
DEPLOYMENTS = ["embedded", pytest.param("production", marks=pytest.mark.xdist_group("production"))]


def _shared(request, **options):
    with Site(request.getfixturevalue("tmp_path_factory").mktemp("site"), **options) as site:
        yield site


@pytest.fixture(scope="session")
def embedded_site(request):
    yield from _shared(request)


@pytest.fixture(scope="session")
def production_site(request, postgres):
    yield from _shared(request, postgres=postgres)


def _used(site):
    yield site
    site.close_hosts()
    logs = site.take_logs()
    assert "Traceback" not in logs, logs


@pytest.fixture(params=DEPLOYMENTS)
def either(request):
    """A running site, once in each deployment."""
    yield from _used(request.getfixturevalue(f"{request.param}_site"))


@pytest.fixture
def site(embedded_site):
    yield from _used(embedded_site)


@pytest.fixture(params=["embedded", "production"])
def expendable(request, tmp_path):
    """A site of the test's own, to break."""
    with Site(tmp_path, request.getfixturevalue("postgres") if request.param == "production" else None) as site:
        yield site


@pytest.fixture
def chromium():
    with browser.chromium() as started:
        yield started
