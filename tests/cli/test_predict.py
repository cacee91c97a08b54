"""`gputide predict` and `gputide backtest`."""

import csv
import json

import pytest

# In these 30 runs, each unit of work takes two seconds.
HISTORY = "workload,work_units,run_seconds\n" + "".join(f"a,{work},{work * 2}\n" for work in range(100, 400, 10))
TASKS = "Workload;Work units;Limit seconds\na;150;\na;600;\na;600;900\nb;1;\n"


@pytest.fixture
def predict(run_gputide, tmp_path):
    def run(*options, history=HISTORY, tasks=TASKS):
        (tmp_path / "history.csv").write_text(history)
        (tmp_path / "tasks.csv").write_text(tasks)
        return run_gputide("predict", *options, "--history", "history.csv", "tasks.csv")

    return run


def printed_rows(result):
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(result.stdout.splitlines()))


def test_a_row_is_printed_for_each_task_in_order_and_a_bad_run_is_named(predict):
    result = predict(history=f"{HISTORY}a,1,never\n")
    small, large, limited, unknown = printed_rows(result)
    assert list(small) == ["expected_seconds", "reserved_seconds", "basis"]
    assert float(small["expected_seconds"]) == pytest.approx(300, rel=0.02)
    assert float(large["expected_seconds"]) == pytest.approx(1200, rel=0.02)
    assert float(limited["reserved_seconds"]) == 900
    assert unknown["basis"] == "new_workload"
    assert "history.csv, line 32" in result.stderr


def test_a_column_that_is_not_used_is_named(predict):
    result = predict(tasks="workload,epochs\na,400\n")
    assert "Columns of tasks.csv that are not used: 'epochs'" in result.stderr


def test_with_no_history_a_task_gets_its_limit_or_the_default(predict):
    result = predict(history="run_seconds\n")
    _, unlimited, limited, _ = printed_rows(result)
    assert float(unlimited["reserved_seconds"]) == 3600
    assert unlimited["basis"] == "no_history"
    assert float(limited["reserved_seconds"]) == 900
    assert limited["basis"] == "no_history"


@pytest.mark.parametrize(
    ("options", "tasks", "cause"),
    [
        (["--method", "magic"], TASKS, "uslgb"),
        (["--risk", "5"], TASKS, "--risk"),
        ([], "work_units\n1\nlots\n", "tasks.csv, line 3"),
        ([], "colour\nred\n", "no column that describes a task"),
    ],
)
def test_a_mistake_is_named(predict, options, tasks, cause):
    result = predict(*options, tasks=tasks)
    assert result.returncode > 0
    assert result.stdout == ""
    assert cause in result.stderr


def test_a_backtest_shows_the_chosen_inputs_and_the_curve(run_gputide, tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY)
    result = run_gputide("backtest", "--method", "usxgb", "--json", "history.csv")
    backtest = json.loads(result.stdout)
    assert backtest["runs"] == 15
    assert backtest["inputs"][0]["name"] == "work_units"
    unfinished_shares = [point["unfinished"] for point in backtest["curve"]]
    assert unfinished_shares[0] == 1
    assert unfinished_shares[-1] == 0
    assert unfinished_shares == sorted(unfinished_shares, reverse=True)
