"""Backing up and checking the store, and a result that is larger than the server's disk."""

import pytest

from tests.support.deployment import Api, Site
from tests.support.disks import small_disk

WRITES_A_HUGE_FILE = "open('huge', 'wb').truncate(300 * 2**20); open('metrics', 'w').write('kept')"
RUN = ("run", "--time", "5m", "--yes")


@pytest.mark.xdist_group("s3")
def test_a_site_moves_to_s3_and_is_backed_up_from_both_places(s3, tmp_path, prepared):
    (tmp_path / "old").mkdir()
    with Site(tmp_path / "old", prepared=prepared) as site:
        bo = site.borrower
        host = site.add_host()
        earlier = bo.run(host, "open('out', 'w').write('in the data folder')")
        s3.give_to(site)
        site.server.restart()
        site.await_server()
        later = bo.run(host, "open('out', 'w').write('in the bucket')")
        assert bo.output(earlier["id"], "out") == "in the data folder"
        assert list(s3.sizes(site).values()) == [len("in the bucket")]
        site.admin("backup", tmp_path / "backup")

    (tmp_path / "new").mkdir()
    restored = Site(tmp_path / "new")
    s3.give_to(restored)
    restored.admin("restore", tmp_path / "backup")
    assert restored.bytes_in_data_folder() == 0
    assert "All is well with 2 stored files" in restored.admin("check-files")
    restored.people = ("new-owner", "new-borrower")
    with restored:
        bo = Api(restored.url, bo.token)
        assert bo.output(earlier["id"], "out") == "in the data folder"
        assert bo.output(later["id"], "out") == "in the bucket"

    s3.delete(min(s3.sizes(restored)))
    check = restored.try_admin("check-files")
    assert check.returncode == 1
    assert "Missing: " in check.stdout


def test_a_damaged_input_is_named_by_its_task_and_by_the_check_and_is_mended_by_sending_it(tmp_path, prepared, project):
    (project / "words").write_text("the right words")
    with Site(tmp_path, prepared=prepared) as site:
        host = site.add_host()
        task_id = site.json(*RUN, "--detach", "--begin", "now+2h", "cat", "words", cwd=project)["id"]
        stored_files = [path for path in (site.data_dir / "files").rglob("*") if path.is_file()]
        (pack,) = [path for path in stored_files if path.read_bytes() == b"the right words"]
        pack.write_bytes(b"the wrong words")

        failed = site.cli(*RUN, "cat", "words", cwd=project)
        assert "the server's copy of 'words' is missing or damaged" in failed.stderr
        check = site.try_admin("check-files")
        assert check.returncode == 1
        assert f"Damaged: 15 B of bo's, in packs/{pack.parent.name}/{pack.name}." in check.stdout
        assert f"an input of task {task_id}" in check.stdout

        assert "the right words" in site.says(*RUN, "cat", "words", cwd=project)
        assert "All is well" in site.admin("check-files")

        # A host's own bad copy is fetched again.
        (cached,) = [path for path in host.state_dir.glob("gputide-cache/contents-*/*") if path.stat().st_size == 15]
        cached.write_bytes(bytes(15))
        assert "the right words" in site.says(*RUN, "cat", "words", cwd=project)


def test_of_a_result_that_is_larger_than_the_servers_disk_what_fits_comes_home(tmp_path, prepared):
    with small_disk(tmp_path / "disk", 128) as disk:
        site = Site(tmp_path, prepared=prepared, data_dir=disk / "data")
        site.data_dir = disk / "data"
        with site:
            bo = site.borrower
            host = site.add_host()
            task = bo.run(host, WRITES_A_HUGE_FILE)
            assert task["state"] == "completed"
            assert bo.output(task["id"], "metrics") == "kept"
            assert b"'huge' (300 MiB) was not returned: the server's disk has no room for it" in bo.log(task["id"])
            assert site.owner.run(host, "pass")["state"] == "completed"
            site.assert_no_traceback()
