"""Reading the Standard Workload Format of the Parallel Workloads Archive.

Each job is a line of 18 numbers, with -1 for what is unknown. A semicolon begins a comment.
"""

import math
import re

from gputide.core.errors import InputError
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import OnBadRow, Row, Source

_FIELDS = (
    "job",
    "submit_time",
    "wait_time",
    "run_time",
    "processors",
    "cpu_time",
    "used_memory",
    "requested_processors",
    "requested_time",
    "requested_memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding_job",
    "think_time",
)
# The statuses 2 to 4 mark the parts of a job that also has a line for the whole, so they have no outcome.
_OUTCOME_BY_STATUS = {None: "completed", 0: "failed", 1: "completed", 2: None, 3: None, 4: None, 5: "cancelled"}
_JOB_LINE = re.compile(rf"\s*(-?[\d.]+\s+){{{len(_FIELDS) - 1}}}-?[\d.]+\s*")
_UNKNOWN = re.compile(r"-1\.?0*")
_START_TIME_COMMENT = re.compile(r";\s*UnixStartTime:\s*(\d{1,10})\b", re.IGNORECASE)
_MAX_HEADER_LINES = 500
_MAX_UNIX_SECONDS = 10**10


def is_swf(source: Source) -> bool:
    return any(_JOB_LINE.fullmatch(line) for line in source.lines[:_MAX_HEADER_LINES])


def read(source: Source, on_bad_row: OnBadRow) -> list[Run | None]:
    """Return a run for each job, or None for a job whose run time is unknown."""
    start_comment = _START_TIME_COMMENT.search(source.text)
    log_start = int(start_comment[1]) if start_comment else 0
    runs: list[Run | None] = []
    for line, text in enumerate(source.lines, 1):
        cells = text.partition(";")[0].split()
        if not cells:
            continue
        try:
            runs.append(_read_run(_make_row(source, line, cells), log_start))
        except InputError as error:
            on_bad_row(error)
    return runs


def _make_row(source: Source, line: int, cells: list[str]) -> Row:
    """Name a line's cells, and leave the unknown ones blank."""
    if len(cells) != len(_FIELDS):
        raise source.error(line, f"a job has {len(_FIELDS)} numbers, and here are {len(cells)}")
    known_cells = {name: cell for name, cell in zip(_FIELDS, cells, strict=True) if not _UNKNOWN.fullmatch(cell)}
    return Row(source, line, known_cells, delimiter=",")  # With this delimiter, the decimal mark is always a point.


def _read_run(row: Row, log_start: int) -> Run | None:
    status = row.count("status")
    if status not in _OUTCOME_BY_STATUS:
        raise row.error("status", "is not from -1 to 5")
    outcome = _OUTCOME_BY_STATUS[status]
    run_seconds = row.number("run_time")
    limit_seconds = row.number("requested_time") or None
    never_began = outcome == "cancelled" and not run_seconds
    if outcome is None or run_seconds is None or never_began:
        return None
    if outcome == "failed" and limit_seconds and run_seconds >= limit_seconds:
        outcome = "timeout"
    cpus = row.count("processors") or row.count("requested_processors")
    submitted_at, ended_at = _read_times(row, log_start, run_seconds)
    job = Job(
        user=row.text("user"),
        workload=row.text("executable"),
        gpus=0,
        cpus=cpus,
        memory_mib=_read_total_mib(row, "requested_memory", cpus),
        limit_seconds=limit_seconds,
    )
    cpu_seconds = _read_total(row, "cpu_time", cpus)
    return Run(
        job=job,
        run_seconds=run_seconds,
        outcome=outcome,
        submitted_at=submitted_at,
        ended_at=ended_at,
        peak_memory_mib=_read_total_mib(row, "used_memory", cpus),
        cpus_used=round(cpu_seconds / run_seconds, 2) if cpu_seconds and run_seconds else None,
    )


def _read_times(row: Row, log_start: int, run_seconds: float) -> tuple[float | None, float | None]:
    """Return when a job was submitted and when it ended, in Unix seconds."""
    seconds_into_log = row.number("submit_time")
    if seconds_into_log is None:
        return None, None
    submitted_at = log_start + seconds_into_log
    wait_seconds = row.number("wait_time") or 0
    ended_at = submitted_at + wait_seconds + run_seconds
    if ended_at > _MAX_UNIX_SECONDS:
        raise row.source.error(row.line, "its times are too large to be seconds")
    return submitted_at, ended_at


def _read_total(row: Row, column: str, cpus: int | None) -> float:
    """Return a job's total of an amount that the format gives for each processor, or 0 if it is unknown."""
    per_processor = row.number(column) or 0
    return per_processor * (cpus or 1)


def _read_total_mib(row: Row, column: str, cpus: int | None) -> int | None:
    total_kib = _read_total(row, column, cpus)
    return math.ceil(total_kib / 1024) or None
