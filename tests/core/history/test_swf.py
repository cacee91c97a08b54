from gputide.core.history import loading
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Source

NOON = 1803902400


def test_a_standard_workload_log_is_read():
    text = f"""; UnixStartTime: {NOON}

    1  0 10  90  4 45.00 1024  4 600 2048  1  7 1  3 -1 1 -1 -1
    2  5  0 600 -1    -1   -1  8 600   -1  0  7 1 -1 -1 1 -1 -1
    3  9  0  -1  4    -1   -1  4 600   -1 -1  7 1 -1 -1 1 -1 -1
    4  9  0  20  4    -1   -1  4 600   -1  1  7 1 -1 -1 1 -1
    """
    completed = Run(
        Job(user="7", workload="3", gpus=0, cpus=4, memory_mib=8, limit_seconds=600),
        run_seconds=90,
        outcome="completed",
        submitted_at=NOON,
        ended_at=NOON + 100,
        peak_memory_mib=4,
        cpus_used=2,
    )
    timed_out = Run(
        Job(user="7", gpus=0, cpus=8, limit_seconds=600),
        run_seconds=600,
        outcome="timeout",
        submitted_at=NOON + 5,
        ended_at=NOON + 605,
    )

    history = loading.read(Source("log.swf", text))

    assert history.runs == [completed, timed_out]
    assert history.unfinished == 1
    assert history.problems == ["log.swf, line 6: a job has 18 numbers, and here are 17."]
