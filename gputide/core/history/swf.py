"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, with -1 for what is unknown."""

import math
import re

from gputide.core.errors import InputError
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Row, Skip, Source

_FIELDS = (
    *("job", "submit_time", "wait_time", "run_time", "processors", "cpu_time", "used_memory"),
    *("requested_processors", "requested_time", "requested_memory", "status", "user", "group", "executable"),
    *("queue", "partition", "preceding_job", "think_time"),
)
# 2 to 4 are the parts of a job that also has a line for the whole.
_OUTCOMES = {None: "completed", 0: "failed", 1: "completed", 2: None, 3: None, 4: None, 5: "cancelled"}
_JOB_LINE = re.compile(rf"\s*(-?[\d.]+\s+){{{len(_FIELDS) - 1}}}-?[\d.]+\s*")
_LOOKED_AT_LINES = 500
_LATEST_SECONDS = 10**10


def is_swf(source: Source) -> bool:
    return any(map(_JOB_LINE.fullmatch, source.lines[:_LOOKED_AT_LINES]))


def read(source: Source, skip: Skip) -> list[Run | None]:
    """None for a job whose run time is unknown."""
    stated = re.search(r"(?i);\s*UnixStartTime:\s*(\d{1,10})\b", source.text)
    runs: list[Run | None] = []
    for line, text in enumerate(source.lines, 1):
        if not (cells := text.partition(";")[0].split()):
            continue
        try:
            if len(cells) != len(_FIELDS):
                raise source.error(line, f"a job has {len(_FIELDS)} numbers, and here are {len(cells)}")
            known = {
                name: cell for name, cell in zip(_FIELDS, cells, strict=True) if not re.fullmatch(r"-1\.?0*", cell)
            }
            runs.append(_run(Row(source, line, known, ","), int(stated[1]) if stated else 0))
        except InputError as error:
            skip(error)
    return runs


def _run(row: Row, epoch: int) -> Run | None:
    if (status := row.count("status")) not in _OUTCOMES:
        raise row.error("status", "is not from -1 to 5")
    seconds, limit, outcome = row.number("run_time"), row.number("requested_time") or None, _OUTCOMES[status]
    if outcome is None or seconds is None or (outcome == "cancelled" and not seconds):
        return None
    if outcome == "failed" and limit and seconds >= limit:
        outcome = "timeout"
    cpus = row.count("processors") or row.count("requested_processors")

    def mib(column: str) -> int | None:
        """The format has KiB for each processor."""
        return math.ceil((row.number(column) or 0) * (cpus or 1) / 1024) or None

    submitted_at = ended_at = None
    if (offset := row.number("submit_time")) is not None:
        submitted_at = epoch + offset
        if (ended_at := submitted_at + (row.number("wait_time") or 0) + seconds) > _LATEST_SECONDS:
            raise row.source.error(row.line, "its times are too large to be seconds")
    job = Job(
        row.text("user"),
        row.text("executable"),
        gpus=0,
        cpus=cpus,
        memory_mib=mib("requested_memory"),
        limit_seconds=limit,
    )
    cpu_seconds = (row.number("cpu_time") or 0) * (cpus or 1)
    cpus_used = round(cpu_seconds / seconds, 2) if cpu_seconds and seconds else None
    return Run(job, seconds, outcome, submitted_at, ended_at, mib("used_memory"), cpus_used)
