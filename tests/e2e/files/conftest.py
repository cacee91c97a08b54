"""A site on each kind of store."""

import pytest

from tests.support.deployment import Site
from tests.support.s3 import S3


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(params=["data folder", pytest.param("S3", marks=pytest.mark.xdist_group("s3"))])
def stored_site(request, tmp_path, prepared):
    """A site that saves resumable tasks every second. Its `stored_bytes` returns the size of all its stored files."""
    site = Site(tmp_path, prepared=prepared, snapshot_seconds=1)
    site.stored_bytes = site.bytes_in_data_folder
    if request.param == "S3":
        s3 = request.getfixturevalue("s3")
        s3.give_to(site)
        site.stored_bytes = lambda: sum(s3.sizes(site).values())
    with site:
        yield site
        site.assert_no_traceback()
    if request.param == "S3":
        assert site.bytes_in_data_folder() == 0
