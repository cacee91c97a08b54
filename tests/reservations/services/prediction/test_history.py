import csv
import io

import pytest

from reservations.models import PastRun
from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    export,
    exported_rows,
    learn,
    made_up,
    predicted,
    run_for,
    send,
)

SACCT = """JobID|JobName|User|Submit|End|Elapsed|State
7_1|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
7_2|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
8|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|soon|COMPLETED
9|sweep|bo|2027-02-01T10:00:00|Unknown|00:01:00|RUNNING
"""


def test_each_prediction_is_kept_beside_its_outcome(world, lab, bo, admin):
    version = learn(admin, made_up(30)).pk
    booked = predicted(bo, workload="detect", work_units=1000)
    run_for(world, lab, 480, workload="detect", work_units=1000)
    kept = PastRun.objects.get(is_imported=False).prediction
    assert kept == booked | {"model": version}
    exported = next(row for row in exported_rows(bo) if row["basis"])
    assert (exported["run_seconds"], exported["reserved_seconds"]) == ("480", str(booked["reserved_seconds"]))


def test_importing_twice_adds_nothing_and_nor_does_the_servers_own_export(world, lab, admin):
    run_for(world, lab, 12.3456, params={"note": "=1"})
    first, again = (send(admin, SACCT).json() for _ in range(2))
    assert (first["added"], first["known"], first["unfinished"], again["added"], again["known"]) == (2, 0, 1, 0, 2)
    assert first["problems"] == ["runs.csv, line 4: elapsed 'soon' is not a duration like 1-02:30:00."]
    assert send(admin, export(admin)).json()["added"] == 0
    assert send(admin, SACCT.replace("|soon|", "|00:10:00|")).json()["added"] == 1


def test_runs_with_no_times_are_told_apart_by_what_they_ran(admin):
    files = [f"workload,gpu_model,run_seconds\nx,{model},600\n" for model in ("A100", "H100", "A100")]
    assert [send(admin, text).json()["added"] for text in files] == [1, 1, 0]


def test_an_imported_job_is_found_by_its_name(lab, bo, outsider, admin):
    send(admin, SACCT.replace("|soon|", "|00:10:00|"))
    assert training.is_due()
    training.train()
    assert predicted(bo, name="sweep")["expected_seconds"] == pytest.approx(600, rel=0.05)
    assert predicted(outsider, name="sweep")["basis"] == "new_workload"


def test_only_admins_import_and_a_file_of_another_kind_is_named(owner, admin):
    assert (send(owner, SACCT).status_code, PastRun.objects.count()) == (403, 0)
    refusal = send(admin, "a,b\n1,2\n")
    assert (refusal.status_code, "run_seconds" in refusal.json()["detail"]) == (400, True)


def test_an_owner_exports_what_ran_on_their_host_without_learning_whose_it_was(world, lab, bo, outsider):
    lab.start(task := bo.book(workload="=secret()", params={"rate": 0.1}))
    world.jump(42)
    lab.finish(task)

    def rows(person, query=""):
        text = b"".join(person.call("GET", f"history.csv{query}").streaming_content).decode()
        return [
            (row["user"], row["workload"], row.get("param.rate"), row["run_seconds"])
            for row in csv.DictReader(io.StringIO(text))
        ]

    assert rows(bo) == [("bo", "'=secret()", "0.1", "42")]
    assert rows(world.owner, "?host=lab") == [("user 1", "workload 1", None, "42")]
    assert rows(outsider) == []
