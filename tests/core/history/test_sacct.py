from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from gputide.core.errors import InputError
from gputide.core.history import loading
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Source

NOON = 1803902400
ORDINARY_ROW = {
    "JobID": "41",
    "JobName": "train",
    "User": "ann",
    "Submit": "2027-03-01T12:00:00",
    "Start": "2027-03-01T12:00:10",
    "End": "2027-03-01T12:01:40",
    "Elapsed": "00:01:30",
    "Timelimit": "1-02:03:00",
    "State": "COMPLETED",
    "MaxRSS": "",
    "AllocTRES": "billing=2,cpu=2,gres/gpu:a100=2,gres/gpu=2,mem=2.50G,node=1",
}
JOB = Job(user="ann", workload="train", gpu_model="a100", gpus=2, cpus=2, memory_mib=2560, limit_seconds=93780)
RUN = Run(JOB, run_seconds=90, outcome="completed", submitted_at=NOON, ended_at=NOON + 100)


def read_sacct(*changes, line_end="", **options):
    """Read sacct's output with a row for each of these changes to the ordinary row. None removes a column."""
    rows = []
    for change in changes:
        cells = ORDINARY_ROW | change
        rows.append({name: cell for name, cell in cells.items() if cell is not None})
    lines = ["|".join(rows[0].keys())]
    lines += ["|".join(row.values()) for row in rows]
    text = "".join(f"{line}{line_end}\n" for line in lines)
    return loading.read(Source("jobs", text, **options))


def run_with(**job_changes):
    return replace(RUN, job=replace(JOB, **job_changes))


ODD_ROWS = {
    "as it comes": ({}, RUN),
    "the delimiter in a name": ({"JobName": "a|b|c"}, run_with(workload="a|b|c")),
    "a quotation mark in a name": ({"JobName": '"it'}, run_with(workload='"it')),
    "an array's task": ({"JobID": "41_7"}, RUN),
    "a heterogeneous job": ({"JobID": "41+0"}, RUN),
    "no limit": ({"Timelimit": "UNLIMITED"}, run_with(limit_seconds=None)),
    "the partition's limit": ({"Timelimit": "Partition_Limit"}, run_with(limit_seconds=None)),
    "a raw limit is minutes": ({"Timelimit": None, "TimelimitRaw": "90"}, run_with(limit_seconds=5400)),
    "a raw elapsed is seconds": ({"Elapsed": None, "ElapsedRaw": "90"}, RUN),
    "minutes and seconds": ({"Elapsed": "01:30"}, RUN),
    "only a start and an end": ({"Elapsed": None}, RUN),
    "Unix times": ({"Submit": str(NOON), "End": str(NOON + 100)}, RUN),
    "cancelled by someone": ({"State": "CANCELLED by 1001"}, replace(RUN, outcome="cancelled")),
    "requeued": ({"State": "REQUEUED"}, replace(RUN, outcome="preempted")),
    "out of memory": ({"State": "OUT_OF_MEMORY"}, replace(RUN, outcome="failed")),
    "CPU time": ({"TotalCPU": "02:15.000"}, replace(RUN, cpus_used=1.5)),
    "no GPU": ({"AllocTRES": "cpu=2,mem=2560M"}, run_with(gpus=0, gpu_model="")),
    "an older release": (
        {"AllocTRES": None, "NCPUS": "2", "ReqMem": "1280Mc"},
        run_with(gpus=None, gpu_model=""),
    ),
}


@pytest.mark.parametrize("line_end", ["", "|", "\r"])
@pytest.mark.parametrize(("change", "run"), ODD_ROWS.values(), ids=ODD_ROWS)
def test_an_odd_row_is_read_correctly(change, run, line_end):
    assert read_sacct(change, line_end=line_end) == loading.History(runs=[run], problems=[], unfinished=0)


@pytest.mark.parametrize(
    "change",
    [{"JobName": "two\nlines|x"}, {"User": "a|b"}, {"Elapsed": "90"}, {"State": "COMPLE+"}, {"AllocTRES": "cpu=x"}],
    ids=str,
)
def test_a_row_that_cannot_be_read_is_skipped_by_its_line_and_never_shifted(change):
    # With a second column of free text, nothing tells which of the two holds an extra delimiter.
    good_row = {"Comment": ""}
    history = read_sacct(good_row, good_row | change, good_row)
    assert history.runs == [RUN, RUN]
    assert history.problems[0].startswith("jobs, line 3:")


def test_steps_give_their_job_its_memory_and_nothing_else():
    large_step = {"JobID": "41.0", "State": "CANCELLED", "MaxRSS": "2G"}
    small_step = {"JobID": "41.x", "State": "CANCELLED", "MaxRSS": "9K"}
    step_of_another_job = {"JobID": "42.0", "MaxRSS": "9G"}
    history = read_sacct({}, large_step, small_step, step_of_another_job)
    assert history.runs == [replace(RUN, peak_memory_mib=2048)]


def test_jobs_that_have_not_ended_or_never_began_are_counted():
    waiting = {"JobID": "5_[1-9%2]", "State": "PENDING", "Start": "Unknown", "End": "Unknown"}
    history = read_sacct(waiting, {"State": "RUNNING"}, {"State": "CANCELLED by 0", "Start": "None"})
    assert history == loading.History(runs=[], problems=[], unfinished=3)


def test_times_are_in_the_zone_that_is_given():
    history = read_sacct({}, zone=ZoneInfo("Europe/Berlin"))
    assert history.runs[0].submitted_at == NOON - 3600


def test_the_default_columns_are_refused_with_the_command_that_gives_enough():
    with pytest.raises(InputError, match=r"no Elapsed column.*sacct -a -P"):
        read_sacct({"Elapsed": None, "Start": None})


@pytest.mark.parametrize(
    ("gres", "model", "count"),
    [
        ("gpu:2", "", 2),
        ("gpu", "", 1),
        ("tmp:9,gpu:a100:4(IDX:0-3)", "a100", 4),
        ("gpu:2080ti:1", "2080ti", 1),
        ("", "", 0),
    ],
)
def test_gpus_that_are_not_accounted_for_are_read_from_gres(gres, model, count):
    history = read_sacct({"AllocTRES": "cpu=2,mem=2.50G", "AllocGRES": gres})
    assert history.runs == [run_with(gpu_model=model, gpus=count)]


def test_headings_may_have_spaces_and_may_be_repeated():
    heading = "Job ID|Elapsed|State|Alloc TRES|Job Name\n"
    text = f"{heading}7|00:01:00|COMPLETED|gres/gpu=1|fit\n{heading}7.batch|00:01:00|COMPLETED|gres/gpu=1|batch\n"
    history = loading.read(Source("jobs", text))
    assert history.runs == [Run(Job(workload="fit", gpus=1), run_seconds=60)]
    assert history.problems == []


def test_a_name_keeps_the_spaces_around_its_pipe():
    assert read_sacct({"JobName": "sort x | uniq"}).runs == [run_with(workload="sort x | uniq")]
