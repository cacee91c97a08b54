"""`gputide forecast`."""

import json

import pytest

from gputide.core.units import DAY

POD_HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
STEADY_PODS = f"{POD_HEADER}a,2000,1000,1,500,0,{20 * DAY},0\nnever,1,1,8,1000,5,9,\n"
NODES = "sn,cpu_milli,memory_mib,gpu,model\na,8000,4000,2,T4\n"
METHOD_COUNT = 8
RISK_LEVEL_COUNT = 5


@pytest.fixture
def forecast(run_gputide, tmp_path):
    def run(history, *options):
        (tmp_path / "history.csv").write_text(history)
        (tmp_path / "nodes.csv").write_text(NODES)
        return run_gputide("forecast", "history.csv", *options)

    return run


def test_steady_demand_is_bounded_exactly(forecast):
    result = forecast(STEADY_PODS, "--nodes", "nodes.csv", "--json")
    score = json.loads(result.stdout)
    assert score["violations"] == 0
    assert score["utilisation"] == 1
    assert score["oversubscription"] == 4


def test_a_single_score_is_explained_in_words(forecast):
    result = forecast(STEADY_PODS, "--nodes", "nodes.csv")
    assert "an oversubscription ratio of 4.00" in result.stdout


def test_every_method_can_be_tried_at_every_risk(forecast):
    history = "submitted_at,gpus,run_seconds\n"
    for number in range(500):
        submitted_at = 1_800_000_000 + number * 3000
        gpus = number % 3 + 1
        run_seconds = number * 37 % 9000 + 60
        history += f"{submitted_at},{gpus},{run_seconds}\n"
    result = forecast(history, "--method", "all", "--sweep", "--json")
    scores = json.loads(result.stdout)["results"]
    assert len(scores) == METHOD_COUNT * RISK_LEVEL_COUNT


def test_a_short_history_is_refused(forecast):
    result = forecast(f"{POD_HEADER}a,1,1,1,500,0,{DAY},0\n")
    assert "needs 14 days" in result.stderr
