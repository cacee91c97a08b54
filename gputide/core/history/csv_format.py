"""The history CSV: a row for each run. docs/operators/history.md lists its columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime

from gputide.core.errors import InputError
from gputide.core.history.runs import OUTCOMES, Job, Run
from gputide.core.tables import writing
from gputide.core.tables.reading import Row, Source

_PARAM = "param."
_JOB_COLUMNS = [field.name for field in fields(Job) if field.name != "params"]
_USAGE_COLUMNS = ("peak_memory_mib", "cpus_used")
PREDICTED_COLUMNS = ("expected_seconds", "reserved_seconds", "basis")
_KNOWN_COLUMNS = {
    "submitted_at",
    "ended_at",
    "run_seconds",
    "outcome",
    *_JOB_COLUMNS,
    *_USAGE_COLUMNS,
    *PREDICTED_COLUMNS,
}
_MAX_PARAM_COLUMNS = 100
# A spreadsheet would run a cell that begins like this, unless an apostrophe comes first.


def is_known(column: str) -> bool:
    return column in _KNOWN_COLUMNS or column.startswith(_PARAM)


def unknown_columns(source: Source) -> list[str]:
    return [column for column in source.header(is_known).columns if column and not is_known(column)]


def read_jobs(source: Source) -> list[Job]:
    """A tasks file. Answers go by position, so no row may be skipped."""
    header = source.header(is_known)
    if not header.columns:
        raise InputError(f"{source.name} has no column that describes a task, such as workload or work_units.")
    return [_job(row) for row in source.rows(header)]


def read_run(row: Row) -> Run:
    outcome = row.text("outcome").lower() or "completed"
    if outcome not in OUTCOMES:
        raise row.error("outcome", f"is not one of {', '.join(OUTCOMES)}")
    times = row.instant("submitted_at"), row.instant("ended_at")
    return Run(_job(row), row.required("run_seconds"), outcome, *times, *map(row.number, _USAGE_COLUMNS))


def _job(row: Row) -> Job:
    params = {
        name.removeprefix(_PARAM): writing.original(text) if (number := row.as_number(name)) is None else number
        for name, text in row.cells.items()
        if name.startswith(_PARAM) and text
    }
    return Job(
        user=writing.original(row.text("user")),
        workload=writing.original(row.text("workload")),
        variant=writing.original(row.text("variant")),
        gpu_model=writing.original(row.text("gpu_model")),
        gpu_tflops=row.number("gpu_tflops"),
        gpus=row.count("gpus"),
        cpus=row.count("cpus"),
        memory_mib=row.count("memory_mib"),
        limit_seconds=row.number("limit_seconds") or None,
        work_units=row.number("work_units"),
        params=params,
    )


def history_lines(runs: Sequence[Run], **more: Sequence[object]) -> Iterator[str]:
    """With the commonest parameters, and `more` as further columns."""
    names = sorted(dict(Counter(name for run in runs for name in run.job.params).most_common(_MAX_PARAM_COLUMNS)))
    params = [_PARAM + name for name in names]
    yield writing.line(
        ["submitted_at", "ended_at", *_JOB_COLUMNS, *params, "run_seconds", "outcome", *_USAGE_COLUMNS, *more]
    )
    for run, *others in zip(runs, *more.values(), strict=True):
        job = [*(getattr(run.job, name) for name in _JOB_COLUMNS), *map(run.job.params.get, names)]
        result = [round(run.run_seconds, 3), run.outcome, run.peak_memory_mib, run.cpus_used]
        yield writing.line([_iso(run.submitted_at), _iso(run.ended_at), *job, *result, *others])


def _iso(instant: float | None) -> str:
    return "" if instant is None else f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"
