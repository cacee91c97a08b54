"""Clients that stall hold up nobody else. The server would drop them after a minute, which no test here waits for."""

import json

import httpx
import pytest

from gputide.agent.state.state_files import IDENTITY_FILE_NAME
from tests.support.stalled_clients import stalled_requests

STALLED_COUNT = 40
COPIES_ITS_INPUT = "import shutil; shutil.copy('in', 'out')"


def assert_that_another_users_files_travel(site, host):
    other = site.owner
    content = b"x" * 2**17
    upload = other.post("uploads/", files={"file": ("file", content)}, timeout=20).json()
    task_id = other.submit(host, COPIES_ITS_INPUT, inputs=[{"upload": upload["id"], "path": "in"}])
    assert other.ok("GET", f"tasks/{task_id}/", wait=20)["state"] == "completed"
    assert other.get(f"tasks/{task_id}/outputs/out", timeout=20).content == content


def test_downloads_that_nobody_reads(site):
    host = site.add_host()
    task = site.borrower.run(host, "open('big', 'wb').truncate(32 * 2**20)")
    request_line = f"GET /api/v1/tasks/{task['id']}/outputs/big"
    with stalled_requests(site, site.borrower, STALLED_COUNT, request_line) as connections:
        for connection in connections:
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert_that_another_users_files_travel(site, host)


@pytest.mark.parametrize("body_bytes", [1000, 2**20], ids=["small", "large"])
def test_uploads_that_never_come(site, body_bytes):
    host = site.add_host()
    with stalled_requests(site, site.borrower, STALLED_COUNT, "POST /api/v1/uploads/", body_bytes):
        assert_that_another_users_files_travel(site, host)


def test_an_agents_long_poll_is_answered_when_its_time_is_up(site):
    host = site.add_host()
    secret = json.loads((host.state_dir / IDENTITY_FILE_NAME).read_text())["secret"]
    host.agent.kill()
    with httpx.Client(base_url=f"{site.url}/agent/v1/", headers={"Authorization": f"Bearer {secret}"}) as agent:
        version = agent.get("version").json()["version"]
        reply = agent.get("version", params={"seen": version, "wait": 1})
    assert reply.json()["version"] >= version
    assert "gputide-defer" not in reply.headers
