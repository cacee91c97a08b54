import csv
import io
import json
import subprocess

import pytest

from tests.support.deployment import GPUTIDE, clean_environment

PAST = "workload,work_units,run_seconds\n" + "".join(f"a,{work},{work * 2}\n" for work in range(100, 400, 10))
TASKS = "Workload;Work units;Limit seconds\na;150;\na;600;\na;600;900\nb;1;\n"


@pytest.fixture
def gputide(tmp_path):
    def run(*arguments, past=PAST, tasks=TASKS):
        (tmp_path / "past.csv").write_text(past)
        (tmp_path / "tasks.csv").write_text(tasks)
        return subprocess.run(
            [*GPUTIDE, *arguments], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )

    return run


def rows(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_it_prints_a_row_for_each_task_in_order(gputide):
    done = gputide("predict", "--history", "past.csv", "tasks.csv", past=f"{PAST}a,1,never\n")
    small, large, capped, unknown = rows(done)
    assert list(small) == ["expected_seconds", "reserved_seconds", "basis"]
    assert [float(row["expected_seconds"]) for row in (small, large)] == pytest.approx([300, 1200], rel=0.02)
    assert (float(capped["reserved_seconds"]), unknown["basis"]) == (900, "new_workload")
    assert "past.csv, line 32" in done.stderr


def test_a_column_that_is_not_used_is_named(gputide):
    done = gputide("predict", "--history", "past.csv", "tasks.csv", tasks="workload,epochs\na,400\n")
    assert "Columns of tasks.csv that are not used: 'epochs'" in done.stderr


def test_with_no_history_it_says_so(gputide):
    done = gputide("predict", "--history", "past.csv", "tasks.csv", past="run_seconds\n")
    assert [(float(row["reserved_seconds"]), row["basis"]) for row in rows(done)[1:3]] == [
        (3600, "no_history"),
        (900, "no_history"),
    ]


@pytest.mark.parametrize(
    ("options", "tasks", "cause"),
    [
        (["--method", "magic"], TASKS, "uslgb"),
        (["--risk", "5"], TASKS, "--risk"),
        ([], "work_units\n1\nlots\n", "tasks.csv, line 3"),
        ([], "colour\nred\n", "no column that describes a task"),
    ],
)
def test_a_mistake_is_named(gputide, options, tasks, cause):
    done = gputide("predict", *options, "--history", "past.csv", "tasks.csv", tasks=tasks)
    assert (done.returncode > 0, done.stdout, cause in done.stderr) == (True, "", True), done.stderr


def test_a_backtest_shows_the_chosen_inputs_and_the_curve(gputide):
    result = json.loads(gputide("backtest", "--method", "usxgb", "--json", "past.csv").stdout)
    unfinished = [point["unfinished"] for point in result["curve"]]
    assert (result["runs"], result["inputs"][0]["name"]) == (15, "work_units")
    assert (unfinished[0], unfinished[-1], sorted(unfinished, reverse=True)) == (1, 0, unfinished)


def test_convert_prints_history_csv(gputide):
    past = "JobID|JobName|Submit|Elapsed|State\n1|a|2027-03-01T12:00:00|00:01:00|TIMEOUT\n"
    (row,) = rows(gputide("history", "convert", "--tz", "Asia/Tokyo", "past.csv", past=past))
    assert (row["submitted_at"], row["run_seconds"], row["outcome"]) == ("2027-03-01T03:00:00Z", "60", "timeout")
