"""Slurm's accounting, as `sacct --parsable2` prints it."""

import math
import re
from dataclasses import replace

from gputide.core.errors import InputError
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Header, Row, Skip, Source
from gputide.core.units import DAY, HOUR, MINUTE

EXPORT = "TZ=UTC sacct -a -P -S now-365days -o JobID,User,Submit,Start,End,Elapsed,Timelimit,State,AllocTRES,JobName"

_COLUMNS = {"jobid", "jobidraw", "jobname", "state", "elapsed", "elapsedraw", "start", "end"}
# sacct escapes nothing, so these may hold its delimiter.
_FREE_TEXT = {"jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints", "extra"}
_OUTCOMES = {
    state: outcome
    for outcome, states in {
        "completed": "COMPLETED",
        "failed": "FAILED OUT_OF_MEMORY BOOT_FAIL",
        "cancelled": "CANCELLED",
        "timeout": "TIMEOUT DEADLINE",
        "preempted": "PREEMPTED REQUEUED NODE_FAIL",
        None: "PENDING RUNNING SUSPENDED RESIZING REVOKED COMPLETING",
    }.items()
    for state in states.split()
}
_NO_LIMIT = {"unlimited", "partition_limit", "invalid"}
_JOB_ID = re.compile(r"\d+(?:[_+](?:\d+|\[.*))?(\.[\w.+-]+)?")
_DURATION = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d\d?):(\d\d(?:\.\d+)?)")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)([nc]?)\??")


def header_of(source: Source) -> Header | None:
    header = source.header(_COLUMNS.__contains__)
    return header if len(_COLUMNS.intersection(header.columns)) > 1 else None


def read(source: Source, header: Header, skip: Skip) -> list[Run | None]:
    """None for a job that has not ended, or never began. A step only adds its memory to its job."""
    columns = set(header.columns)
    has_time = columns & {"elapsed", "elapsedraw"} or columns >= {"start", "end"}
    if missing := "Elapsed" if not has_time else "State" if "state" not in columns else "":
        raise InputError(f"{source.name} has no {missing} column. Export it with: {EXPORT}")
    free_text = columns & _FREE_TEXT
    is_as_printed = header.delimiter == "|"
    spill = free_text.pop() if is_as_printed and len(free_text) == 1 else ""
    runs: list[Run | None] = []
    last_id = None
    for row in source.rows(header, skip, is_quoted=not is_as_printed, spill=spill):
        try:
            job_id, is_step = _identity(row)
            if not is_step:
                runs.append(_run(row))
                last_id = job_id
            elif job_id == last_id and (run := runs[-1]) and (peak := _peak_mib(row)):
                runs[-1] = replace(run, peak_memory_mib=max(peak, run.peak_memory_mib or 0))
        except InputError as error:
            skip(error)
    return runs


def _identity(row: Row) -> tuple[str, bool]:
    if (column := next(filter(row.cells.__contains__, ("jobid", "jobidraw")), None)) is None:
        return "", row.text("jobname") in ("batch", "extern")
    if not (match := _JOB_ID.fullmatch(row.text(column))):
        raise row.error(column, "is not a job's id")
    return match[0].removesuffix(match[1] or ""), bool(match[1])


def _run(row: Row) -> Run | None:
    if (state := row.text("state").upper().partition(" ")[0]) not in _OUTCOMES:
        raise row.error("state", "is not a state of Slurm's")
    if (outcome := _OUTCOMES[state]) is None or ("start" in row.cells and row.is_blank("start")):
        return None
    seconds, cpu_seconds = _elapsed(row), _duration(row, "totalcpu")
    cpus_used = round(cpu_seconds / seconds, 2) if cpu_seconds and seconds else None
    return Run(_job(row), seconds, outcome, row.instant("submit"), row.instant("end"), _peak_mib(row), cpus_used)


def _job(row: Row) -> Job:
    column = "alloctres" if row.text("alloctres") else "reqtres"
    pairs = (item.partition("=") for item in row.text(column).split(",") if item)
    given = replace(row, cells={name: value for name, _, value in pairs})
    # `gres/gpu` counts the cards that `gres/gpu:a100` counts again.
    models = {name.partition(":")[2]: given.count(name) or 0 for name in given.cells if name.startswith("gres/gpu:")}
    cpus = given.count("cpu") or row.count("ncpus") or row.count("alloccpus") or row.count("reqcpus")
    memory_mib = _mib(given, "mem") or _mib(row, "reqmem", cpus=cpus or 1)
    return Job(
        user=row.text("user"),
        workload=row.text("jobname"),
        gpu_model="+".join(sorted(models)),
        gpus=given.count("gres/gpu") or sum(models.values()) if given.cells else None,
        cpus=cpus,
        memory_mib=math.ceil(memory_mib) if memory_mib else None,
        limit_seconds=_limit(row) or None,
    )


def _elapsed(row: Row) -> float:
    if not row.is_blank("elapsedraw"):
        return row.required("elapsedraw")
    if (seconds := _duration(row, "elapsed")) is not None:
        return seconds
    start, end = row.instant("start"), row.instant("end")
    if start is None or end is None or end < start:
        raise row.source.error(row.line, "it does not say how long the job ran")
    return end - start


def _limit(row: Row) -> float | None:
    column = "timelimit" if row.is_blank("timelimitraw") else "timelimitraw"
    if row.text(column).lower() in _NO_LIMIT:
        return None
    return _duration(row, column) if column == "timelimit" else row.required(column) * MINUTE


def _duration(row: Row, column: str) -> float | None:
    if row.is_blank(column):
        return None
    if not (match := _DURATION.fullmatch(row.text(column))):
        raise row.error(column, "is not a duration like 1-02:30:00")
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (DAY, HOUR, MINUTE, 1), strict=True))


def _peak_mib(row: Row) -> float | None:
    return round(_mib(row, "maxrss", bare=2**-20), 2) or None


def _mib(row: Row, column: str, *, cpus: int = 1, bare: float = 1) -> float:
    """Older releases add `c` for each CPU, or `n` for each node."""
    if row.is_blank(column):
        return 0
    if not (match := _SIZE.fullmatch(row.text(column))):
        raise row.error(column, "is not a size like 4000M")
    unit = 1024.0 ** ("KMGTP".index(match[2]) - 1) if match[2] else bare
    return float(match[1]) * unit * (cpus if match[3] == "c" else 1)
