"""A server whose disk is full."""

from reservations.services.base.disk_reserve import BALLAST_FILE_NAME
from tests.support.deployment import Site
from tests.support.disks import fill, small_disk
from tests.support.waiting import processes_with, until

WRITES_AND_SLEEPS = "import time; open('result', 'w').write('kept'); print('running', flush=True); time.sleep(100)"


def test_a_reclaim_works_and_results_wait_on_the_host_until_there_is_room(tmp_path, prepared, marker):
    with small_disk(tmp_path / "disk", 128) as disk:
        site = Site(tmp_path, prepared=prepared, data_dir=disk / "data")
        site.data_dir = disk / "data"
        with site:
            host = site.add_host()
            task_id = site.borrower.submit(host, WRITES_AND_SLEEPS, marker, requeue=False)
            site.borrower.until_logged(task_id, b"running")
            until((site.data_dir / BALLAST_FILE_NAME).exists)
            filler = fill(disk)

            host.reclaim_now()
            until(lambda: not processes_with(marker))

            refusal = site.borrower.post("uploads/", files={"file": ("file", b"more")})
            assert refusal.status_code == 409
            assert refusal.json()["code"] == "server_disk_full"

            site.borrower.until(task_id, state="finishing")
            filler.unlink()
            assert site.borrower.final(task_id)["reason"] == "reclaimed"
            assert site.borrower.output(task_id, "result") == "kept"
