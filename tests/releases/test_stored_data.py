import gzip
import json
import subprocess
import sys

import pytest

from tests.support.deployment import GPUTIDE, Api, Site, from_now
from tests.support.waiting import until

SCRIPT = "import os; os.write(1, b'\\xff\\0log'); open('résultat', 'w').write(os.environ['KEY'][::-1])"
HISTORY = "user,workload,gpu_model,run_seconds\n" + "".join(f"bo,train,A100,{600 + n}\n" for n in range(40))
LISTS = ["users/", "teams/", "invitations/", "windows/", "quotas/", "audit/"]
BORROWERS_LISTS = ["me/", "datasets/", "destinations/", "notices/", "tasks/?final=true"]
NOT_AN_ARRAY = {"max_running": None, "counts": {}, "highest_exit_code": None, "whole_array_id": None}
MESSAGE_COLUMNS = [
    ("reservations_task", "message"),
    ("reservations_event", "message"),
    ("reservations_notice", "title"),
    ("reservations_notice", "body"),
]


def use(site, folder):
    """Store something of every kind. Return a task that has ended, and one that waits."""
    bo = site.borrower
    host = site.add_host()
    site.says("teams", "add", "ecology", "bo", user=site.root)
    site.says("invite", "ada@example.org", user=site.root)
    site.root.ok("PATCH", "quotas/users/bo/", {"gpus": 7})
    site.says("lend", host.name, "Mon-Fri 19:00-08:00", "--tz", "Europe/Berlin", user=site.owner)
    bo.ok("POST", "destinations/", {"url": "slack://A/B/C", "kinds": ["conflict"]})
    (folder / "photos").mkdir()
    (folder / "photos/a.txt").write_text("a photo")
    site.says("data", "put", "photos", folder / "photos")
    (folder / "past.csv").write_text(HISTORY)
    site.says("history", "import", folder / "past.csv", user=site.root)
    until(lambda: predicted_basis(bo) != "no_history", 120)

    fields = {"inputs": [{"upload": bo.upload(b"input"), "path": "in"}], "secrets": {"KEY": "a secret"}}
    ended = bo.final(bo.submit(host, SCRIPT, name="\u2028'\\ é", **fields))["id"]
    array = bo.final(bo.submit(host, "exit(3)", array={"indices": "0-1%1"}))["id"]
    bo.final(bo.ok("POST", f"tasks/{array}/rerun/", {"array": {"indices": [1]}})["id"])
    waiting = bo.submit(host, SCRIPT, not_before=from_now(7200), **fields)
    bo.until(waiting, state="scheduled")
    return ended, waiting


def predicted_basis(bo):
    return bo.ok("POST", "quotes/", {"command": ["train"], "workload": "train"})["prediction"]["basis"]


def what_people_see(site, ended):
    bo = Api(site.url, site.tokens["bo"])
    root = Api(site.url, site.tokens["root"])
    seen = {path: root.ok("GET", path) for path in LISTS}
    seen |= {path: bo.ok("GET", path) for path in [*BORROWERS_LISTS, f"tasks/{ended}/", f"tasks/{ended}/events/"]}
    seen["log"] = bo.log(ended)
    seen["result"] = bo.get(f"tasks/{ended}/outputs/résultat").content
    seen["history"] = root.get("history.csv").content
    return seen


def as_far_as_it_goes(earlier, later):
    """`later` without the fields that have been added since `earlier`."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {key: as_far_as_it_goes(earlier[key], later[key]) for key in later if key in earlier}
    if isinstance(earlier, list) and isinstance(later, list) and len(earlier) == len(later):
        return list(map(as_far_as_it_goes, earlier, later))
    return later


def rows(backup):
    """The rows of the application's own tables, by table and then by primary key."""
    tables = json.loads((backup / "manifest.json").read_text())["tables"]
    rows_by_table = {}
    for name, table in tables.items():
        if name.startswith("reservations_"):
            lines = gzip.decompress((backup / f"tables/{name}.jsonl.gz").read_bytes()).splitlines()
            values = [json.loads(line) for line in lines]
            rows_by_table[name] = {str(row[0]): dict(zip(table["columns"], row, strict=True)) for row in values}
    return rows_by_table


def rows_without_dropped_columns(backup):
    """Grants are numbered otherwise today, and the store says where each file's bytes are."""
    tables = rows(backup)
    for reservation in tables["reservations_reservation"].values():
        del reservation["grant_number"]
    for upload in tables["reservations_upload"].values():
        del upload["file"]
    for output in tables["reservations_output"].values():
        del output["archive"]
        del output["offset"]
    return tables


def rows_as_released(backup):
    """The same, with each task's details back in its row, and each stored sentence as plain text again."""
    tables = rows(backup)
    for task_id, task in tables["reservations_task"].items():
        task |= tables["reservations_taskprogram"][task_id]
        task |= tables["reservations_taskresources"][task_id]
        task |= tables["reservations_tasktiming"][task_id]
        task |= tables["reservations_taskarray"].get(task_id, NOT_AN_ARRAY)
        task["array_counts"] = task["counts"]
        if task["parent_id"]:  # Each part had a copy of this column of its array.
            task["whole_array_id"] = tables["reservations_taskarray"][task["parent_id"]]["whole_array_id"]
    for table, column in MESSAGE_COLUMNS:
        for row in tables[table].values():
            row[column] = row[column]["values"]["text"]
    return tables


def files(backup):
    return {path.relative_to(backup): path.read_bytes() for path in backup.glob("files/**/*") if path.is_file()}


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_what_a_release_stored_opens_whole(release, database, tmp_path, request):
    postgres = request.getfixturevalue("postgres") if database == "postgresql" else None
    with Site(tmp_path, postgres, program=release.program, notify_allow="slack://") as site:
        site.root = site.add_user("root", "--admin")
        site.tokens = {"bo": site.borrower.token, "root": site.root.token}
        ended, waiting = use(site, tmp_path)
        promised_start = site.borrower.task(waiting)["promised_start"]
        seen_before = what_people_see(site, ended)
        site.hosts[0].agent.kill()
        site.stop()
        site.admin("backup", "before")

        migrate = [sys.executable, "-P", "-m", "django", "migrate", "--settings=reservations.config.settings"]
        subprocess.run(migrate, env=site.env, check=True, capture_output=True)
        site.program = GPUTIDE
        site.admin("backup", "after")
        rows_before = rows_without_dropped_columns(tmp_path / "before")
        assert as_far_as_it_goes(rows_before, rows_as_released(tmp_path / "after")) == rows_before
        assert files(tmp_path / "after") == files(tmp_path / "before")

        site.upgrade()
        assert as_far_as_it_goes(seen_before, what_people_see(site, ended)) == seen_before
        assert site.borrower.task(waiting)["promised_start"] == promised_start
        site.hosts[0].agent.start()
        until(lambda: site.hosts[0].get()["status"] == "online")
        assert predicted_basis(site.borrower) != "no_history"
        # This needs its stored input, and the key with which its secret was sealed.
        again = site.borrower.final(site.borrower.ok("POST", f"tasks/{ended}/rerun/", {})["id"])
        assert site.borrower.get(f"tasks/{again['id']}/outputs/résultat").text == "terces a"

    (tmp_path / "restored").mkdir()
    restored = Site(tmp_path / "restored", **{"database_url": postgres.new_database()} if postgres else {})
    restored.admin("restore", tmp_path / "before")
    assert "All is well with 3 stored files" in restored.admin("check-files")
    restored.admin("backup", "again")
    assert as_far_as_it_goes(rows_before, rows_as_released(restored.folder / "again")) == rows_before
