import pytest

from tests.support import needs
from tests.support.sessions import OpenSsh, start_task


@pytest.fixture(autouse=True)
def _sandbox():
    needs.sandbox()


@pytest.fixture
def host(site):
    return site.add_host(gpus="2xRTX 4090")


@pytest.fixture
def task_id(site, host):
    return start_task(site, host, env={"WORD": "inside"})


@pytest.fixture
def openssh(site, tmp_path):
    return OpenSsh(site, tmp_path)
