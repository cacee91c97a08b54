"""`gputide admin backup` and `gputide admin restore`."""

import gzip
import json
import shutil
import subprocess
import threading
from types import SimpleNamespace

import pytest

from tests.support.deployment import Api, Site

pytestmark = pytest.mark.xdist_group("backups")

SCRIPT = "import os; os.write(1, b'\\xff\\0log'); open('résultat', 'w').write(os.environ['KEY'][::-1])"


def read_tables(backup):
    """Return each table's rows as sorted lines of JSON, by the table's name."""
    tables = {}
    for path in backup.glob("tables/*"):
        lines = gzip.decompress(path.read_bytes()).splitlines()
        table_name = path.name.partition(".")[0]
        tables[table_name] = sorted(json.dumps(json.loads(line), sort_keys=True) for line in lines)
    return tables


def read_manifest(backup):
    return json.loads((backup / "manifest.json").read_text())


def empty_site(folder, postgres=None):
    """Return a site that has not been started, with an empty database."""
    folder.mkdir()
    if postgres:
        return Site(folder, database_url=postgres.new_database())
    return Site(folder)


@pytest.fixture(scope="module")
def original(tmp_path_factory, prepared):
    """A `backup` that was made while tasks were submitted, a `task` that had ended by then, and its user's `token`."""
    with Site(tmp_path_factory.mktemp("original"), prepared=prepared) as site:
        bo = site.borrower
        host = site.add_host()
        inputs = [{"upload": bo.upload(b"input"), "path": "in"}]
        task = bo.run(host, SCRIPT, inputs=inputs, secrets={"KEY": "a secret"}, name="\u2028'\\ é")
        backup_is_saved = threading.Event()

        def keep_submitting():
            for number in range(200):
                inputs = [{"upload": bo.upload(b"%d" % number), "path": "in"}]
                bo.submit(host, "pass", inputs=inputs, not_before="2099-01-01T00:00Z")
                if backup_is_saved.wait(0.1):
                    return

        submitter = threading.Thread(target=keep_submitting)
        submitter.start()
        output = site.admin("backup", "backup")
        backup_is_saved.set()
        submitter.join()
    assert "Saved" in output
    return SimpleNamespace(backup=site.folder / "backup", task=task, token=bo.token)


def test_a_site_moves_to_postgresql_and_back_with_every_row_and_file(original, tmp_path, postgres):
    backup = original.backup
    for site in (empty_site(tmp_path / "postgresql", postgres), empty_site(tmp_path / "sqlite")):
        output = site.admin("restore", backup)
        assert "Restored" in output
        backup = site.folder / "again"
        site.admin("backup", backup)
        assert read_tables(backup) == read_tables(original.backup)
        assert subprocess.run(["diff", "-r", original.backup / "files", backup / "files"]).returncode == 0


def test_a_backup_of_a_busy_site_has_every_content_that_its_rows_name(original, tmp_path):
    site = empty_site(tmp_path / "new")
    site.admin("restore", original.backup)
    assert "All is well" in site.admin("check-files")


def test_a_restored_site_goes_on_with_its_tokens_logs_files_and_secrets(original, tmp_path, postgres):
    task_id = original.task["id"]
    site = empty_site(tmp_path / "new", postgres)
    site.admin("restore", original.backup)
    site.people = ("new-owner", "new-borrower")
    with site:
        bo = Api(site.url, original.token)
        assert bo.task(task_id) == original.task
        assert bo.log(task_id) == b"\xff\0log"
        assert bo.output(task_id, "résultat") == "terces a"

        rerun = bo.ok("POST", f"tasks/{task_id}/rerun/", {"host": site.add_host().id})
        bo.final(rerun["id"])
        assert bo.output(rerun["id"], "résultat") == "terces a"

        assert "has accounts already" in site.try_admin("restore", original.backup).stderr
        assert "exists already" in site.try_admin("backup", original.backup).stderr


def break_the_manifest(backup):
    (backup / "manifest.json").write_text("{")


def empty_a_table(backup):
    (backup / "tables/reservations_task.jsonl.gz").write_bytes(b"")


def delete_a_file(backup):
    next(backup.glob("files/packs/*/*")).unlink()


def add_a_later_migration(backup):
    manifest = read_manifest(backup)
    manifest["migrations"].append(["reservations", "9999_later"])
    (backup / "manifest.json").write_text(json.dumps(manifest))


def test_a_backup_that_is_not_whole_is_refused_before_anything_is_written(original, tmp_path):
    site = empty_site(tmp_path / "new")
    refusals = {
        break_the_manifest: "cannot be read",
        empty_a_table: "reservations_task is not as it",
        delete_a_file: "not a whole backup",
        add_a_later_migration: "or a later one",
    }
    for damage, refusal in refusals.items():
        copy = shutil.copytree(original.backup, tmp_path / damage.__name__)
        damage(copy)
        assert refusal in site.try_admin("restore", copy).stderr
    assert "database is empty" in site.try_admin("backup", tmp_path / "none").stderr
