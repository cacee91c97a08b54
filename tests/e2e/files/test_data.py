"""Secrets and data sets, on a real agent."""

import secrets

import pytest

from tests.support import needs
from tests.support.archives import tar
from tests.support.waiting import until

PRINTS_ITS_SECRET_IN_PIECES = """
import os, time
key = os.environ["KEY"]
print(key[:9], end="")
time.sleep(0.5)
print(key[9:], key)
time.sleep(600)
"""
LARGEST_SEARCHED_FILE_BYTES = 2**24


def files_containing(text, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    small_files = [path for path in files if path.stat().st_size < LARGEST_SEARCHED_FILE_BYTES]
    return [path for path in small_files if text.encode() in path.read_bytes()]


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["as usual", "unconfined"])
def test_a_secret_is_masked_however_it_is_printed_and_is_on_no_disk(site, flags):
    bo = site.borrower
    host = site.add_host(*flags)
    secret = secrets.token_hex(12)
    setup = "echo set up with $KEY"
    task_id = bo.submit(host, PRINTS_ITS_SECRET_IN_PIECES, secrets={"KEY": secret}, setup=setup, grace_seconds=0)
    bo.until_logged(task_id, b"[secret] [secret]\n")
    assert files_containing(secret, host.state_dir) == []
    assert files_containing(secret, site.data_dir) == []
    assert b"set up with [secret]" in bo.log(task_id)
    bo.cancel(task_id)
    bo.final(task_id)


def test_an_agent_that_restarts_before_the_start_gets_the_secrets_again(site):
    host = site.add_host()
    bo = site.borrower
    blocker = bo.submit(host, "import time; time.sleep(600)", grace_seconds=0)
    bo.until(blocker, state="running")
    task_id = bo.submit(host, "import os; print(len(os.environ['KEY']))", secrets={"KEY": "12345678"})
    until(lambda: len(list(host.state_dir.glob("attempts/*/assignment.json"))) == 2)
    host.agent.restart()
    bo.cancel(blocker)
    assert bo.final(task_id)["state"] == "completed"
    assert bo.log(task_id) == b"8\n"


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["sandbox", "unconfined"])
def test_a_data_set_is_fetched_once_for_all_tasks_and_deleted_from_the_host(site, flags):
    script = 'wc -c < "$GPUTIDE_DATA/birds/a/b"'
    if "--unconfined" not in flags:
        needs.sandbox()
        script += "; ! touch /data/birds/new 2>/dev/null"
    bo = site.borrower
    host = site.add_host(*flags, gpus="2xT4", relayed=True)
    eight_bytes = secrets.token_hex(4).encode()
    dataset = bo.ok("POST", "datasets/", {"name": "birds", "upload": bo.upload(tar({"a/b": eight_bytes}))})
    fields = {"command": ["sh", "-c", script], "datasets": ["birds"]}
    assert bo.run(host, "", **fields, array={"indices": [0, 1]})["state"] == "completed"

    # A second download would now hang.
    host.link.stall_requests_with(b"/inputs/")
    task = bo.run(host, "", **fields)
    assert task["state"] == "completed"
    assert bo.log(task["id"]) == b"8\n"
    assert bo.results(f"tasks/{task['id']}/outputs/") == []

    host.until_idle()
    bo.ok("DELETE", f"datasets/{dataset['id']}/")
    host.update(turnover_seconds=0)  # Any change brings the next heartbeat forward.
    until(lambda: not list(host.state_dir.glob("gputide-cache/d*")))
