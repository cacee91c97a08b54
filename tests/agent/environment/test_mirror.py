"""The mirror through which a sandbox reaches the owner's index."""

from contextlib import closing

import httpx
import pytest

from gputide.agent.environment.builders import mirror
from gputide.agent.environment.builders.sources import Sources
from tests.support.index import PackageIndex


@pytest.fixture
def index(tmp_path):
    with closing(PackageIndex(tmp_path / "index", password="hunter2")) as index:
        yield index


def serving(index_url):
    return mirror.serving(Sources(uv=None, micromamba=None, own_index=index_url, torch_build="auto", conda_channels=()))


def test_a_file_on_another_host_is_fetched_without_the_indexs_password(index, tmp_path):
    with closing(PackageIndex(tmp_path / "files", password="hunter2")) as files:
        (index.folder / "lib").mkdir()
        (index.folder / "lib/index.html").write_text(f"<A class=x HREF='{files.url}/lib-1%2Bcpu.whl#sha256=ab'>lib</a>")
        with serving(index.url.replace("//", "//owner:hunter2@")) as served:
            page = httpx.get(f"{served.index_url}/lib/").text
            assert 'HREF="lib-1%2Bcpu.whl#sha256=ab"' in page
            assert not httpx.get(f"{served.index_url}/lib/lib-1%2Bcpu.whl").is_success
        assert "/lib-1%2Bcpu.whl" in files.requests


@pytest.mark.parametrize(
    "path", ["simple/six/unlisted.whl", "simple/%2E%2E/", "simple/six/?to=elsewhere", "conda/conda-forge/noarch/a", ""]
)
def test_nothing_but_a_package_or_a_listed_file_is_fetched(index, path):
    with serving(index.url) as served:
        assert httpx.get(served.url + path).status_code == 404
        assert httpx.get(f"http://127.0.0.1:{served.server_port}/simple/six/").status_code == 404
    assert index.requests == []


def test_a_wrong_password_is_the_hosts_fault_and_a_missing_package_is_not(index):
    with serving(index.url.replace("//", "//owner:hunter2@")) as served:
        assert httpx.get(f"{served.index_url}/missing/").status_code == 404
        served.raise_if_a_source_is_down()
    with serving(index.url) as served:
        httpx.get(f"{served.index_url}/six/")
        with pytest.raises(OSError, match=r"package index does not answer \(status 401"):
            served.raise_if_a_source_is_down()
