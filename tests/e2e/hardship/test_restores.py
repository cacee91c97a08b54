"""A server that is restored from a backup while its hosts go on."""

import shutil

from tests.support.deployment import Site
from tests.support.waiting import processes_with, until

SLEEPS = "import time; print('running', flush=True); time.sleep(1000)"


def test_a_reclaim_is_obeyed_although_the_host_has_had_grants_that_the_backup_lacks(tmp_path, prepared, marker):
    with Site(tmp_path, prepared=prepared) as site:
        host = site.add_host()
        task_id = site.borrower.submit(host, SLEEPS, marker, time_seconds=600, requeue=False)
        site.borrower.until_logged(task_id, b"running")
        site.admin("backup", "backup")

        (grant_file,) = host.state_dir.glob("attempts/*/grant.json")
        for _ in range(3):
            earlier_grant = grant_file.read_text()
            site.borrower.ok("POST", f"tasks/{task_id}/extend/", {"seconds": 60})
            until(lambda earlier_grant=earlier_grant: grant_file.read_text() != earlier_grant)

        site.stop()
        shutil.rmtree(site.data_dir)
        site.admin("restore", "backup")
        site.server.start()
        site.await_server()

        host.reclaim_now()
        until(lambda: not processes_with(marker))
        assert site.borrower.final(task_id)["reason"] == "reclaimed"
