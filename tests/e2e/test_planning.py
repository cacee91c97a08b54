"""Standby tasks and the learned policy, in the running service."""

from tests.support.deployment import Site, from_now, unix
from tests.support.models import model

SAVES_ON_SIGTERM = """
import pathlib, signal, sys, time
checkpoint = pathlib.Path("checkpoint")
if checkpoint.exists():
    sys.exit(print("resumed from", checkpoint.read_text()))
signal.signal(signal.SIGTERM, lambda *_: (checkpoint.write_text("step 7"), sys.exit(0)))
print("working")
time.sleep(600)
"""


def test_a_standby_task_makes_way_within_the_promise_and_resumes(each_site, project):
    bo = each_site.borrower
    host = each_site.add_host()
    flags = ["--standby", "--resumable", "--host", host.name, "-d"]
    result = each_site.cli("run", *flags, "--", "python", "-c", SAVES_ON_SIGTERM, cwd=project)
    assert "It would start now" in result.stderr
    standby_id = result.stdout.strip()
    bo.until_logged(standby_id, b"working")

    guaranteed = bo.run(host, "print('first')")
    assert guaranteed["state"] == "completed"
    assert unix(guaranteed["started_at"]) <= unix(guaranteed["promised_start"])
    standby = bo.final(standby_id)
    assert standby["state"] == "completed"
    assert standby["attempt"] == 2
    assert b"resumed from step 7" in bo.log(standby_id)


def test_the_learned_policy_chooses_the_host_but_cannot_miss_a_deadline(tmp_path, prepared):
    model_file = tmp_path / "learned.json"
    model(prefers="delay").write(model_file)
    with Site(tmp_path, prepared=prepared, policy="learned", learned_model=model_file) as site:
        bo = site.borrower
        lent_now = site.add_host()
        lent_later = site.add_host(lend=False)
        lent_later.lend(start=from_now(3600))
        unhurried_id = bo.submit(lent_now, "pass", host=None)
        assert bo.until(unhurried_id, state="scheduled")["host"] == lent_later.id

        hurried = bo.run(lent_now, "pass", host=None, deadline=from_now(1800))
        assert hurried["state"] == "completed"
        assert hurried["host"] == lent_now.id
