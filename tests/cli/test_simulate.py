import json
import subprocess

import pytest

from tests.support.deployment import GPUTIDE, clean_environment

HISTORY = """submitted_at,user,gpus,run_seconds
2027-03-01T19:00:00Z,<b>ann</b>,2,3600
2027-03-06T09:00:00Z,ben,1,7200
2027-03-06T18:00:00Z,ben,1,60
"""
REPLAY = ["replay", "history.csv", "--hosts", "1x2", "--windows", "19:00-08:00"]


@pytest.fixture
def simulate(tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY)
    (tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\na,8000,1000,1,T4\nb,8000,1000,1,A10\n")
    (tmp_path / "pods.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n100,10,1,300,T4|V100\n")
    (tmp_path / "jobs.csv").write_text("release_seconds,run_seconds,cores\n0,600,12\n1200,60,2\n")

    def run(*arguments):
        command = [*GPUTIDE, "simulate", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, check=False
        )

    return run


def test_a_replay_prints_the_figures_that_programs_rely_on(simulate):
    figures = json.loads(simulate(*REPLAY, "--json").stdout)
    assert (figures["useful_gpu_hours"], figures["lent_gpu_hours"], figures["promised"]) == (2, 130, 1)
    assert {"goodput", "finished_goodput", "lost", "finished", "broken_promises", "owner_seconds_used"} < set(figures)
    assert {"median_turnaround_seconds", "max_stretch"} < set(figures)


def test_an_owner_compares_hours_in_a_table_and_a_report(simulate, tmp_path):
    table = simulate(*REPLAY, "--windows", "19:00-08:00; Sat-Sun", "--html", "report.html").stdout
    assert next(line for line in table.splitlines() if "that was kept" in line and "hours" in line).split()[-2:] == [
        "2",
        "4",
    ]
    page = (tmp_path / "report.html").read_text()
    assert (page.count('<rect class="finished"'), "<b>ann" in page, "&lt;b&gt;ann" in page) == (5, False, True)


def test_pods_share_only_the_cards_that_they_allow(simulate):
    assert json.loads(simulate("pack", "nodes.csv", "pods.csv", "--json").stdout)["gpu_allocated"] == 0.45


@pytest.mark.parametrize(
    "command", [["capacity", "--policy", "TargetASAP", "--policy", "default"], ["checkpoints", "--sections", "3"]]
)
def test_policies_are_compared_side_by_side(simulate, command):
    results = json.loads(simulate(*command, "jobs.csv", "--json").stdout)["results"]
    assert len(results) > 1
    assert all(0 < result["goodput"] <= 1 for result in results)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*REPLAY, "--policy", "best"], "There are: default"),
        ([*REPLAY, "--hosts", "four"], "4x8"),
        ([*REPLAY, "--resumable", "50"], "from 0 to 1"),
        (["replay", "nodes.csv", *REPLAY[2:]], "no column named run_seconds"),
    ],
)
def test_bad_input_is_named_in_one_line(simulate, arguments, cause):
    done = simulate(*arguments)
    assert (done.returncode > 0, cause in done.stderr, done.stderr.count("\n")) == (True, True, 1)


def test_right_sizing_gets_more_done_where_cpus_are_short(simulate, tmp_path):
    (tmp_path / "profiles.json").write_text(json.dumps({"light_1": {"tput": [[1] * 5] * 9}}))
    results = json.loads(simulate("sizing", "profiles.json", "--json").stdout)["results"]
    assert [one["name"] for one in results[:4]] == ["srtf", "srtf, trimmed", "fifo", "fifo, trimmed"]
    assert results[3]["finished"] > results[2]["finished"]
    assert (results[3]["deployed"], results[3]["slowdown"]) == (1, 0)


@pytest.mark.parametrize(
    ("content", "words"), [("[", "not a file of profiles"), ("{}", "end in _1"), ('{"a_1": {"tput": [[1]]}}', "9 rows")]
)
def test_bad_profiles_are_refused(simulate, tmp_path, content, words):
    (tmp_path / "profiles.json").write_text(content)
    assert words in simulate("sizing", "profiles.json").stderr
