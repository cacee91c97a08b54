"""Reading Slurm's accounting, as `sacct --parsable2` prints it."""

import math
import re
from dataclasses import replace

from gputide.core.errors import InputError
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Header, OnBadRow, Row, Source, unspaced_name
from gputide.core.units import DAY, HOUR, MINUTE

EXPORT_COMMAND = (
    "TZ=UTC sacct -a -P -S now-365days -o JobID,User,Submit,Start,End,Elapsed,Timelimit,State,AllocTRES,JobName"
)

_TYPICAL_COLUMNS = {"jobid", "jobidraw", "jobname", "state", "elapsed", "elapsedraw", "start", "end"}
# sacct escapes nothing, so these columns may hold its delimiter.
_FREE_TEXT_COLUMNS = {
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "submitline",
    "workdir",
    "constraints",
    "extra",
}
_OUTCOME_BY_STATE = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "failed",
    "BOOT_FAIL": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "PREEMPTED": "preempted",
    "REQUEUED": "preempted",
    "NODE_FAIL": "preempted",
}
_UNFINISHED_STATES = {"PENDING", "RUNNING", "SUSPENDED", "RESIZING", "REVOKED", "COMPLETING"}
_NO_LIMIT = {"unlimited", "partition_limit", "invalid"}
_JOB_ID = re.compile(r"(?P<job>\d+(?:[_+](?:\d+|\[.*))?)(?P<step>\.[\w.+-]+)?")
_GPU_GRES = re.compile(r"(?:gres[:/])?gpu(?::(?P<model>[^:(]*[A-Za-z][^:(]*))?(?::(?P<count>\d+))?(\(.*)?")
_DURATION = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,5}):)?(\d\d?):(\d\d(?:\.\d+)?)")
_SIZE = re.compile(r"(?P<number>\d{1,15}(?:\.\d+)?)(?P<unit>[KMGTP]?)(?P<per>[nc]?)\??")
_MIB_PER_UNIT = {"B": 2**-20, "K": 2**-10, "M": 1.0, "G": 2.0**10, "T": 2.0**20, "P": 2.0**30}


def find_header(source: Source) -> Header | None:
    """Return the header of sacct's output, or None if the file does not look like that."""
    header = source.header(lambda column: unspaced_name(column) in _TYPICAL_COLUMNS)
    header = replace(header, columns=[unspaced_name(column) for column in header.columns])
    typical_columns = _TYPICAL_COLUMNS.intersection(header.columns)
    return header if len(typical_columns) > 1 else None


def read(source: Source, header: Header, on_bad_row: OnBadRow) -> list[Run | None]:
    """Return a run for each job, or None for a job that has not ended or never began.

    The row of a job's step only contributes its peak memory to the job.
    """
    _check_columns(source, header)
    is_as_printed = header.delimiter == "|"  # Otherwise a spreadsheet has saved it, and has quoted its cells.
    free_text_columns = _FREE_TEXT_COLUMNS.intersection(header.columns)
    overflow_column = ""
    if is_as_printed and len(free_text_columns) == 1:
        (overflow_column,) = free_text_columns
    runs: list[Run | None] = []
    last_job_id = None
    for row in source.rows(header, on_bad_row, is_quoted=not is_as_printed, overflow_column=overflow_column):
        try:
            job_id, is_step = _read_job_id(row)
            if not is_step:
                runs.append(_read_run(row))
                last_job_id = job_id
            elif job_id == last_job_id and runs[-1] is not None:
                runs[-1] = _with_memory_of_step(runs[-1], row)
        except InputError as error:
            on_bad_row(error)
    return runs


def _check_columns(source: Source, header: Header) -> None:
    columns = set(header.columns)
    has_run_time = "elapsed" in columns or "elapsedraw" in columns or {"start", "end"} <= columns
    if not has_run_time:
        raise InputError(f"{source.name} has no Elapsed column. Export it with: {EXPORT_COMMAND}")
    if "state" not in columns:
        raise InputError(f"{source.name} has no State column. Export it with: {EXPORT_COMMAND}")


def _read_job_id(row: Row) -> tuple[str, bool]:
    """Return the id of a row's job, and whether the row is one of that job's steps."""
    column = "jobid" if "jobid" in row.cells else "jobidraw"
    if column not in row.cells:
        return "", row.text("jobname") in ("batch", "extern")
    match = _JOB_ID.fullmatch(row.text(column))
    if not match:
        raise row.error(column, "is not a job's id")
    return match["job"], bool(match["step"])


def _with_memory_of_step(run: Run, step: Row) -> Run:
    step_peak_mib = _read_peak_mib(step)
    if step_peak_mib is None:
        return run
    return replace(run, peak_memory_mib=max(step_peak_mib, run.peak_memory_mib or 0))


def _read_run(row: Row) -> Run | None:
    state = row.text("state").upper().partition(" ")[0]  # It may go on, as in `CANCELLED by 1001`.
    if state in _UNFINISHED_STATES:
        return None
    if state not in _OUTCOME_BY_STATE:
        raise row.error("state", "is not a state of Slurm's")
    never_began = "start" in row.cells and row.is_blank("start")
    if never_began:
        return None
    run_seconds = _read_run_seconds(row)
    cpu_seconds = _read_duration(row, "totalcpu")
    return Run(
        job=_read_job(row),
        run_seconds=run_seconds,
        outcome=_OUTCOME_BY_STATE[state],
        submitted_at=row.instant("submit"),
        ended_at=row.instant("end"),
        peak_memory_mib=_read_peak_mib(row),
        cpus_used=round(cpu_seconds / run_seconds, 2) if cpu_seconds and run_seconds else None,
    )


def _read_job(row: Row) -> Job:
    resources = _read_resources(row)
    gpus_by_model = {
        name.removeprefix("gres/gpu:"): resources.count(name) or 0
        for name in resources.cells
        if name.startswith("gres/gpu:")
    }
    cpus = _read_cpus(row, resources)
    memory_mib = _read_mib(resources, "mem") or _read_mib(row, "reqmem", cpus=cpus or 1)
    gpus = None
    if resources.cells:
        # `gres/gpu` is the total, so it already counts the cards in `gres/gpu:a100`.
        gpus = resources.count("gres/gpu") or sum(gpus_by_model.values())
    return Job(
        user=row.text("user"),
        workload=row.text("jobname"),
        gpu_model="+".join(sorted(gpus_by_model)),
        gpus=gpus,
        cpus=cpus,
        memory_mib=math.ceil(memory_mib) if memory_mib else None,
        limit_seconds=_read_limit_seconds(row) or None,
    )


def _read_resources(row: Row) -> Row:
    """Split a cell such as `cpu=2,mem=4G,gres/gpu=1` into a row that has a column for each resource."""
    text = row.text("alloctres") or row.text("reqtres")
    amounts = {}
    for item in text.split(","):
        if item:
            name, _, amount = item.partition("=")
            amounts[name] = amount
    if not any(name.startswith("gres/gpu") for name in amounts):
        amounts |= _read_gpus_in_gres(row)
    return replace(row, cells=amounts)


def _read_gpus_in_gres(row: Row) -> dict[str, str]:
    """A cluster that does not account for GPUs has them only in a cell such as `gpu:a100:2`. Name them as TRES does."""
    amounts = {}
    for item in (row.text("allocgres") or row.text("reqgres")).split(","):
        if match := _GPU_GRES.fullmatch(item):
            name = f"gres/gpu:{match['model']}" if match["model"] else "gres/gpu"
            amounts[name] = match["count"] or "1"
    return amounts


def _read_cpus(row: Row, resources: Row) -> int | None:
    if cpus := resources.count("cpu"):
        return cpus
    for column in ("ncpus", "alloccpus"):
        if cpus := row.count(column):
            return cpus
    return row.count("reqcpus")


def _read_run_seconds(row: Row) -> float:
    if not row.is_blank("elapsedraw"):
        return row.required("elapsedraw")
    elapsed = _read_duration(row, "elapsed")
    if elapsed is not None:
        return elapsed
    start = row.instant("start")
    end = row.instant("end")
    if start is None or end is None or end < start:
        raise row.source.error(row.line, "it does not say how long the job ran")
    return end - start


def _read_limit_seconds(row: Row) -> float | None:
    column = "timelimit" if row.is_blank("timelimitraw") else "timelimitraw"
    if row.text(column).lower() in _NO_LIMIT:
        return None
    if column == "timelimitraw":
        return row.required(column) * MINUTE
    return _read_duration(row, column)


def _read_duration(row: Row, column: str) -> float | None:
    """Read `[[DAYS-]HOURS:]MINUTES:SECONDS` as seconds."""
    if row.is_blank(column):
        return None
    match = _DURATION.fullmatch(row.text(column))
    if not match:
        raise row.error(column, "is not a duration like 1-02:30:00")
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return days * DAY + hours * HOUR + minutes * MINUTE + seconds


def _read_peak_mib(row: Row) -> float | None:
    peak_mib = _read_mib(row, "maxrss", default_unit="B")
    return round(peak_mib, 2) or None


def _read_mib(row: Row, column: str, *, cpus: int = 1, default_unit: str = "M") -> float:
    """Read a size, or 0 from a blank cell. Older releases of Slurm end it with `c` for per CPU or `n` for per node."""
    if row.is_blank(column):
        return 0
    match = _SIZE.fullmatch(row.text(column))
    if not match:
        raise row.error(column, "is not a size like 4000M")
    mib = float(match["number"]) * _MIB_PER_UNIT[match["unit"] or default_unit]
    return mib * cpus if match["per"] == "c" else mib
