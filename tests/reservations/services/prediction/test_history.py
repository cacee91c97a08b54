"""Recording, importing and exporting past runs."""

import csv
import io

import pytest

from reservations.models import PastRun
from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    export_history,
    exported_rows,
    import_history,
    quote_prediction,
    run_for,
    synthetic_runs,
    train_on,
)

SACCT = """JobID|JobName|User|Submit|End|Elapsed|State
7_1|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
7_2|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
8|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|soon|COMPLETED
9|sweep|bo|2027-02-01T10:00:00|Unknown|00:01:00|RUNNING
"""


def test_each_prediction_is_kept_beside_its_outcome(world, lab, bo, admin):
    version = train_on(admin, synthetic_runs(30)).pk
    booked = quote_prediction(bo, workload="detect", work_units=1000)
    run_for(world, lab, 480, workload="detect", work_units=1000)
    kept = PastRun.objects.get(is_imported=False).prediction
    assert kept == booked | {"model": version, "is_from_trial": False}

    (exported,) = [row for row in exported_rows(bo) if row["basis"]]
    assert exported["run_seconds"] == "480"
    assert exported["reserved_seconds"] == str(booked["reserved_seconds"])


def test_importing_twice_adds_nothing_and_nor_does_the_servers_own_export(world, lab, admin):
    run_for(world, lab, 12.3456, params={"note": "=1"})
    first = import_history(admin, SACCT).json()
    again = import_history(admin, SACCT).json()
    assert first["added"] == 2
    assert first["known"] == 0
    assert first["unfinished"] == 1
    assert again["added"] == 0
    assert again["known"] == 2
    assert first["problems"] == ["runs.csv, line 4: elapsed 'soon' is not a duration like 1-02:30:00."]
    assert import_history(admin, export_history(admin)).json()["added"] == 0
    assert import_history(admin, SACCT.replace("|soon|", "|00:10:00|")).json()["added"] == 1


def test_runs_with_no_times_are_told_apart_by_what_they_ran(admin):
    for gpu_model, added in (("A100", 1), ("H100", 1), ("A100", 0)):
        response = import_history(admin, f"workload,gpu_model,run_seconds\nx,{gpu_model},600\n")
        assert response.json()["added"] == added


def test_an_imported_job_is_found_by_its_name(lab, bo, outsider, admin):
    import_history(admin, SACCT.replace("|soon|", "|00:10:00|"))
    assert training.is_due()

    training.train()
    assert quote_prediction(bo, name="sweep")["expected_seconds"] == pytest.approx(600, rel=0.05)
    assert quote_prediction(outsider, name="sweep")["basis"] == "new_workload"


def test_only_admins_import_and_a_file_of_another_kind_is_named(owner, admin):
    assert import_history(owner, SACCT).status_code == 403
    assert PastRun.objects.count() == 0

    refusal = import_history(admin, "a,b\n1,2\n")
    assert refusal.status_code == 400
    assert "run_seconds" in refusal.json()["detail"]


def test_an_owner_exports_what_ran_on_their_host_without_learning_whose_it_was(world, lab, bo, outsider):
    task = bo.book(workload="=secret()", params={"rate": 0.1})
    lab.start(task)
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
