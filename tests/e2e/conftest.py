"""Running sites for the end-to-end tests.

Most tests share a site, and add hosts of their own to it. A test that breaks its site, or needs other settings, starts
one from a copy of the prepared data.
"""

import secrets
from contextlib import closing

import pytest

from tests.support import browser
from tests.support.deployment import Browser, Site
from tests.support.index import PackageIndex
from tests.support.nvml import StubDriver
from tests.support.prepared_data import PreparedData

# The few tests of the production layout go to a single xdist worker, so that only one has to set it up.
LAYOUTS = ["embedded", pytest.param("production", marks=pytest.mark.xdist_group("production"))]


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, worker_id):
    """Prepared data on SQLite. All xdist workers share it."""
    folder = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        folder = folder.parent
    return PreparedData(folder / "prepared")


@pytest.fixture(scope="session")
def prepared_on_postgres(tmp_path_factory, postgres):
    return PreparedData(tmp_path_factory.mktemp("prepared-on-postgres"), postgres)


@pytest.fixture(scope="session")
def embedded_site(tmp_path_factory, prepared):
    with Site(tmp_path_factory.mktemp("site"), prepared=prepared) as site:
        yield site


@pytest.fixture(scope="session")
def production_site(tmp_path_factory, postgres, prepared_on_postgres):
    with Site(tmp_path_factory.mktemp("site"), postgres, prepared=prepared_on_postgres) as site:
        yield site


def _for_one_test(shared_site):
    yield shared_site
    shared_site.close_hosts()
    shared_site.assert_no_traceback()


@pytest.fixture
def site(embedded_site):
    """The shared embedded site."""
    yield from _for_one_test(embedded_site)


@pytest.fixture(params=LAYOUTS)
def each_site(request):
    """The shared site of each layout in turn."""
    yield from _for_one_test(request.getfixturevalue(f"{request.param}_site"))


@pytest.fixture(params=LAYOUTS)
def own_site(request, tmp_path):
    """A site of each layout in turn, which the test may break."""
    if request.param == "production":
        postgres = request.getfixturevalue("postgres")
        site = Site(tmp_path, postgres, prepared=request.getfixturevalue("prepared_on_postgres"))
    else:
        site = Site(tmp_path, prepared=request.getfixturevalue("prepared"))
    with site:
        yield site


@pytest.fixture
def chromium():
    # This cannot last for the session: Django refuses queries in a thread in which Playwright's event loop runs.
    with browser.chromium() as started:
        yield started


@pytest.fixture(scope="session")
def borrowers_password(embedded_site, prepared):
    Browser(embedded_site).set_password(prepared.password_paths["bo"], browser.PASSWORD)
    return browser.PASSWORD


@pytest.fixture
def borrowers_page(site, chromium, borrowers_password):
    """A page in which the shared site's borrower is signed in."""
    return browser.sign_in(chromium.visitor(site.url), "bo", borrowers_password)


@pytest.fixture
def project(tmp_path):
    """An empty folder on the borrower's laptop."""
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def index(tmp_path):
    with closing(PackageIndex(tmp_path / "index")) as index:
        yield index


@pytest.fixture(scope="session")
def build_tools(tmp_path_factory):
    """An index with the real setuptools, to copy into a test's own."""
    with closing(PackageIndex(tmp_path_factory.mktemp("build-tools"))) as tools:
        tools.download_for_tasks("setuptools", "poetry-core")
        yield tools


@pytest.fixture
def driver(tmp_path):
    return StubDriver(tmp_path)


@pytest.fixture
def marker():
    """A unique argument for a task's command, by which `processes_with` finds the task's processes."""
    return secrets.token_hex(8)
