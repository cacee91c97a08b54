import secrets

import pytest

from tests.support import needs
from tests.support.archives import tar
from tests.support.waiting import until


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["as usual", "unconfined"])
def test_a_secret_is_masked_however_it_is_printed_and_is_on_no_disk(site, flags):
    host, bo, secret = site.add_host(*flags), site.borrower, secrets.token_hex(12)
    script = "import os, time; k = os.environ['KEY']; print(k[:9], end=''); time.sleep(0.5); "
    script += "print(k[9:], k); time.sleep(600)"
    task_id = bo.submit(host, script, secrets={"KEY": secret}, setup="echo set up with $KEY", grace_seconds=0)
    bo.until_logged(task_id, b"[secret] [secret]\n")
    kept = [path for folder in (host.state_dir, site.folder / "data") for path in folder.rglob("*") if path.is_file()]
    assert [path for path in kept if path.stat().st_size < 2**24 and secret.encode() in path.read_bytes()] == []
    assert b"set up with [secret]" in bo.log(task_id)
    bo.ok("POST", f"tasks/{task_id}/cancel/")
    bo.final(task_id)


def test_an_agent_that_restarts_before_the_start_gets_the_secrets_again(site):
    host, bo = site.add_host(), site.borrower
    blocker = bo.submit(host, "import time; time.sleep(600)", grace_seconds=0)
    bo.until(blocker, state="running")
    task_id = bo.submit(host, "import os; print(len(os.environ['KEY']))", secrets={"KEY": "12345678"})
    until(lambda: len(list(host.state_dir.glob("attempts/*/assignment.json"))) == 2)
    host.agent.kill()
    host.agent.start()
    bo.ok("POST", f"tasks/{blocker}/cancel/")
    assert (bo.final(task_id)["state"], bo.log(task_id)) == ("completed", b"8\n")


@pytest.mark.parametrize("flags", [[], ["--unconfined"]], ids=["sandbox", "unconfined"])
def test_a_data_set_is_fetched_once_for_all_tasks_and_deleted_from_the_host(site, flags):
    if not flags:
        needs.sandbox()
    host, bo = site.add_host(*flags, gpus="2xT4", relayed=True), site.borrower
    stored = bo.ok(
        "POST", "datasets/", {"name": "birds", "upload": bo.upload(tar({"a/b": secrets.token_bytes(4).hex().encode()}))}
    )
    script = f'wc -c < "$GPUTIDE_DATA/birds/a/b"; {"true" if flags else "! touch /data/birds/new 2>/dev/null"}'
    fields = {"command": ["sh", "-c", script], "datasets": ["birds"]}
    assert bo.final(bo.submit(host, "", **fields, array={"indices": [0, 1]}))["state"] == "completed"
    host.link.hold_up = b"/inputs/"
    task = bo.final(bo.submit(host, "", **fields))
    assert (task["state"], bo.log(task["id"]), bo.ok("GET", f"tasks/{task['id']}/outputs/")["results"]) == (
        "completed",
        b"8\n",
        [],
    )
    host.until_idle()
    bo.ok("DELETE", f"datasets/{stored['id']}/")
    site.owner.ok("PATCH", f"hosts/{host.id}/", {"turnover_seconds": 0})  # brings the next heartbeat forward
    until(lambda: not list(host.state_dir.glob("gputide-cache/d*")))
