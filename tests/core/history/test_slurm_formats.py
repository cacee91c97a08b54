from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from gputide.core.errors import InputError
from gputide.core.history import loading
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Source

NOON = 1803902400
GOOD = {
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
JOB = Job("ann", "train", gpu_model="a100", gpus=2, cpus=2, memory_mib=2560, limit_seconds=93780)
RUN = Run(JOB, 90, "completed", NOON, NOON + 100)


def sacct(*changes, end="", **options):
    rows = [{name: cell for name, cell in (GOOD | change).items() if cell is not None} for change in changes]
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    return loading.read(Source("jobs", "".join(f"{'|'.join(line)}{end}\n" for line in lines), **options))


def job(**changes):
    return replace(RUN, job=replace(JOB, **changes))


ODD_ROWS = {
    "as it comes": ({}, RUN),
    "the delimiter in a name": ({"JobName": "a|b|c"}, job(workload="a|b|c")),
    "a quotation mark in a name": ({"JobName": '"it'}, job(workload='"it')),
    "an array's task": ({"JobID": "41_7"}, RUN),
    "a heterogeneous job": ({"JobID": "41+0"}, RUN),
    "no limit": ({"Timelimit": "UNLIMITED"}, job(limit_seconds=None)),
    "the partition's limit": ({"Timelimit": "Partition_Limit"}, job(limit_seconds=None)),
    "a raw limit is minutes": ({"Timelimit": None, "TimelimitRaw": "90"}, job(limit_seconds=5400)),
    "a raw elapsed is seconds": ({"Elapsed": None, "ElapsedRaw": "90"}, RUN),
    "minutes and seconds": ({"Elapsed": "01:30"}, RUN),
    "only a start and an end": ({"Elapsed": None}, RUN),
    "Unix times": ({"Submit": str(NOON), "End": str(NOON + 100)}, RUN),
    "cancelled by someone": ({"State": "CANCELLED by 1001"}, replace(RUN, outcome="cancelled")),
    "requeued": ({"State": "REQUEUED"}, replace(RUN, outcome="preempted")),
    "out of memory": ({"State": "OUT_OF_MEMORY"}, replace(RUN, outcome="failed")),
    "CPU time": ({"TotalCPU": "02:15.000"}, replace(RUN, cpus_used=1.5)),
    "no GPU": ({"AllocTRES": "cpu=2,mem=2560M"}, job(gpus=0, gpu_model="")),
    "an older release": (
        {"AllocTRES": None, "NCPUS": "2", "ReqMem": "1280Mc"},
        job(gpus=None, gpu_model=""),
    ),
}


@pytest.mark.parametrize("end", ["", "|", "\r"])
@pytest.mark.parametrize(("change", "run"), ODD_ROWS.values(), ids=ODD_ROWS)
def test_an_odd_row_is_read_correctly(change, run, end):
    assert sacct(change, end=end) == loading.History([run], [], 0)


@pytest.mark.parametrize(
    "change",
    [{"JobName": "two\nlines|x"}, {"User": "a|b"}, {"Elapsed": "90"}, {"State": "COMPLE+"}, {"AllocTRES": "cpu=x"}],
    ids=str,
)
def test_a_row_that_cannot_be_read_is_skipped_by_its_line_and_never_shifted(change):
    found = sacct(*({"Comment": ""} | row for row in ({}, change, {})))
    assert (found.runs, found.problems[0].split(":")[0]) == ([RUN, RUN], "jobs, line 3")


def test_steps_give_their_job_its_memory_and_nothing_else():
    steps = [{"JobID": f"41.{name}", "State": "CANCELLED", "MaxRSS": size} for name, size in (("0", "2G"), ("x", "9K"))]
    assert sacct({}, *steps, {"JobID": "42.0", "MaxRSS": "9G"}).runs == [replace(RUN, peak_memory_mib=2048)]


def test_jobs_that_have_not_ended_or_never_began_are_counted():
    waiting = {"JobID": "5_[1-9%2]", "State": "PENDING", "Start": "Unknown", "End": "Unknown"}
    found = sacct(waiting, {"State": "RUNNING"}, {"State": "CANCELLED by 0", "Start": "None"})
    assert found == loading.History([], [], 3)


def test_times_are_in_the_zone_that_is_given():
    assert sacct({}, zone=ZoneInfo("Europe/Berlin")).runs[0].submitted_at == NOON - 3600


def test_the_default_columns_are_refused_with_the_command_that_gives_enough():
    with pytest.raises(InputError, match=r"no Elapsed column.*sacct -a -P"):
        sacct({"Elapsed": None, "Start": None})


def test_a_standard_workload_log():
    text = f"""; UnixStartTime: {NOON}

    1  0 10  90  4 45.00 1024  4 600 2048  1  7 1  3 -1 1 -1 -1
    2  5  0 600 -1    -1   -1  8 600   -1  0  7 1 -1 -1 1 -1 -1
    3  9  0  -1  4    -1   -1  4 600   -1 -1  7 1 -1 -1 1 -1 -1
    4  9  0  20  4    -1   -1  4 600   -1  1  7 1 -1 -1 1 -1
    """
    found = loading.read(Source("log.swf", text))
    assert found.runs == [
        Run(Job("7", "3", gpus=0, cpus=4, memory_mib=8, limit_seconds=600), 90, "completed", NOON, NOON + 100, 4, 2),
        Run(Job("7", gpus=0, cpus=8, limit_seconds=600), 600, "timeout", NOON + 5, NOON + 605),
    ]
    assert (found.unfinished, found.problems) == (1, ["log.swf, line 6: a job has 18 numbers, and here are 17."])
