"""`gputide simulate`."""

import json

import pytest

HISTORY = """submitted_at,user,gpus,run_seconds
2027-03-01T19:00:00Z,<b>ann</b>,2,3600
2027-03-06T09:00:00Z,ben,1,7200
2027-03-06T18:00:00Z,ben,1,60
"""
NIGHTLY_HOST = ["--hosts", "1x2", "--windows", "19:00-08:00"]
REPLAY = ["replay", "history.csv", *NIGHTLY_HOST]


@pytest.fixture
def simulate(run_gputide, tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY)
    (tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\na,8000,1000,1,T4\nb,8000,1000,1,A10\n")
    (tmp_path / "pods.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n100,10,1,300,T4|V100\n")
    (tmp_path / "jobs.csv").write_text("release_seconds,run_seconds,cores\n0,600,12\n1200,60,2\n")

    def run(*arguments):
        return run_gputide("simulate", *arguments)

    return run


def test_a_replay_prints_the_figures_that_programs_rely_on(simulate):
    result = simulate(*REPLAY, "--json")
    figures = json.loads(result.stdout)
    assert figures["useful_gpu_hours"] == 2
    assert figures["lent_gpu_hours"] == 130
    assert figures["promised"] == 1
    assert set(figures) > {
        "goodput",
        "finished_goodput",
        "lost",
        "finished",
        "broken_promises",
        "owner_seconds_used",
        "median_turnaround_seconds",
        "max_stretch",
    }


def test_an_owner_compares_hours_in_a_table_and_a_report(simulate, tmp_path):
    result = simulate(*REPLAY, "--windows", "19:00-08:00; Sat-Sun", "--html", "report.html")

    kept_hours_rows = [row for row in result.stdout.splitlines() if "that was kept" in row and "hours" in row]
    *_, with_nights, with_weekends_too = kept_hours_rows[0].split()
    assert with_nights == "2"
    assert with_weekends_too == "4"

    report = (tmp_path / "report.html").read_text()
    assert report.count('<rect class="finished"') == 5
    assert "<b>ann" not in report
    assert "&lt;b&gt;ann" in report


def test_an_owner_compares_rooms_for_paused_tasks(simulate, tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY.replace(",2,3600", ",1,72000"))
    result = simulate(*REPLAY, "--keep-paused", "0", "--keep-paused", "2", "--html", "report.html", "--json")
    without_room, with_room = json.loads(result.stdout)["results"]
    assert without_room["name"] == "room for 0"
    assert with_room["useful_gpu_hours"] == 20
    assert "raises goodput from 0.0%" in (tmp_path / "report.html").read_text()


def test_pods_share_only_the_cards_that_they_allow(simulate):
    result = simulate("pack", "nodes.csv", "pods.csv", "--json")
    figures = json.loads(result.stdout)
    assert figures["gpu_allocated"] == 0.45


@pytest.mark.parametrize(
    "command", [["capacity", "--policy", "TargetASAP", "--policy", "default"], ["checkpoints", "--sections", "3"]]
)
def test_policies_are_compared_side_by_side(simulate, command):
    result = simulate(*command, "jobs.csv", "--json")
    policies = json.loads(result.stdout)["results"]
    assert len(policies) > 1
    for figures in policies:
        assert 0 < figures["goodput"] <= 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*REPLAY, "--policy", "best"], "There are: default"),
        ([*REPLAY, "--hosts", "four"], "4x8"),
        ([*REPLAY, "--resumable", "50"], "from 0 to 1"),
        ([*REPLAY, "--failed-pauses", "0.1"], "Give --keep-paused"),
        (["replay", "nodes.csv", *NIGHTLY_HOST], "no column named run_seconds"),
    ],
)
def test_bad_input_is_named_in_one_line(simulate, arguments, cause):
    result = simulate(*arguments)
    assert result.returncode > 0
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_right_sizing_gets_more_done_where_cpus_are_short(simulate, tmp_path):
    same_speed_at_every_size = [[1] * 5] * 9
    (tmp_path / "profiles.json").write_text(json.dumps({"light_1": {"tput": same_speed_at_every_size}}))
    result = simulate("sizing", "profiles.json", "--json")
    cases = {figures["name"]: figures for figures in json.loads(result.stdout)["results"]}
    assert list(cases)[:4] == ["srtf", "srtf, trimmed", "fifo", "fifo, trimmed"]
    assert cases["fifo, trimmed"]["finished"] > cases["fifo"]["finished"]
    assert cases["fifo, trimmed"]["deployed"] == 1
    assert cases["fifo, trimmed"]["slowdown"] == 0


@pytest.mark.parametrize(
    ("content", "cause"), [("[", "not a file of profiles"), ("{}", "end in _1"), ('{"a_1": {"tput": [[1]]}}', "9 rows")]
)
def test_bad_profiles_are_refused(simulate, tmp_path, content, cause):
    (tmp_path / "profiles.json").write_text(content)
    result = simulate("sizing", "profiles.json")
    assert cause in result.stderr
