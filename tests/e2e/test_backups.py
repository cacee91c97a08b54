import gzip
import json
import shutil
import subprocess
import threading

import pytest

from tests.support.deployment import Api, Site

SCRIPT = "import os; os.write(1, b'\\xff\\0log'); open('résultat', 'w').write(os.environ['KEY'][::-1])"


def attempt(site, *arguments):
    return subprocess.run([*site.program, "admin", *arguments], env=site.env, capture_output=True, text=True)


def tables(backup):
    rows = {path.name.partition(".")[0]: gzip.decompress(path.read_bytes()) for path in backup.glob("tables/*")}
    return {
        name: sorted(json.dumps(json.loads(line), sort_keys=True) for line in data.splitlines())
        for name, data in rows.items()
    }


def unstarted(folder, postgres=None):
    folder.mkdir()
    return Site(folder, **{"database_url": postgres.new_database()} if postgres else {})


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A backup that was made while tasks were submitted, a task that had ended by then, and its owner's token."""
    with Site(tmp_path_factory.mktemp("used")) as site:
        host, bo, saved = site.add_host(), site.borrower, threading.Event()
        inputs = [{"upload": bo.upload(b"input"), "path": "in"}]
        task = bo.final(bo.submit(host, SCRIPT, inputs=inputs, secrets={"KEY": "a secret"}, name="\u2028'\\ é"))

        def keep_writing():
            for number in range(200):
                bo.submit(
                    host,
                    "pass",
                    inputs=[{"upload": bo.upload(b"%d" % number), "path": "in"}],
                    not_before="2099-01-01T00:00Z",
                )
                if saved.wait(0.1):
                    return

        (writer := threading.Thread(target=keep_writing)).start()
        assert "Saved" in site.admin("backup", "backup")
        saved.set()
        writer.join()
    return site.folder / "backup", task, bo.token


def test_a_site_moves_to_postgresql_and_back_with_every_row_and_file(used, tmp_path, postgres):
    backup = first = used[0]
    for name, database in (("postgresql", postgres), ("sqlite", None)):
        site = unstarted(tmp_path / name, database)
        assert "Restored" in site.admin("restore", backup)
        site.admin("backup", backup := site.folder / "again")
        assert tables(backup) == tables(first)
        assert subprocess.run(["diff", "-r", first / "files", backup / "files"]).returncode == 0
    uploads = [json.loads(row) for row in tables(first)["reservations_upload"]]
    assert all(
        any(
            value in json.loads((first / "manifest.json").read_text())["files"]
            for value in row
            if isinstance(value, str)
        )
        for row in uploads
    )


def test_a_restored_site_goes_on_with_its_tokens_logs_files_and_secrets(used, tmp_path, postgres):
    backup, task, token = used
    site = unstarted(tmp_path / "new", postgres)
    site.admin("restore", backup)
    site.people = "new-owner", "new-borrower"
    with site:
        bo = Api(site.url, token)
        assert (bo.task(task["id"]), bo.log(task["id"])) == (task, b"\xff\0log")
        again = bo.final(bo.ok("POST", f"tasks/{task['id']}/rerun/", {"host": site.add_host().id})["id"])
        assert {bo.get(f"tasks/{each['id']}/outputs/résultat").text for each in (task, again)} == {"terces a"}
        assert "has accounts already" in attempt(site, "restore", backup).stderr
        assert "exists already" in attempt(site, "backup", backup).stderr


def test_a_backup_that_is_not_whole_is_refused_before_anything_is_written(used, tmp_path):
    site = unstarted(tmp_path / "new")

    def later_release(backup):
        manifest = json.loads((backup / "manifest.json").read_text())
        manifest["migrations"].append(["reservations", "9999_later"])
        (backup / "manifest.json").write_text(json.dumps(manifest))

    for number, (damage, cause) in enumerate(
        [
            (lambda backup: (backup / "manifest.json").write_text("{"), "cannot be read"),
            (
                lambda backup: (backup / "tables/reservations_task.jsonl.gz").write_bytes(b""),
                "reservations_task is not as it",
            ),
            (lambda backup: next(backup.glob("files/*/*")).unlink(), "not a whole backup"),
            (later_release, "or a later one"),
        ]
    ):
        damage(copy := shutil.copytree(used[0], tmp_path / str(number)))
        assert cause in attempt(site, "restore", copy).stderr
    assert "database is empty" in attempt(site, "backup", tmp_path / "none").stderr
