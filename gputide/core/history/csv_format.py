"""The history CSV, which has a row for each run. docs/operators/history.md lists its columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime

from gputide.core.errors import InputError
from gputide.core.history.runs import OUTCOMES, Job, Run
from gputide.core.tables import writing
from gputide.core.tables.reading import OnBadRow, Row, Source, header_with

PREDICTED_COLUMNS = ("expected_seconds", "reserved_seconds", "basis")
_TIME_COLUMNS = ("submitted_at", "ended_at")
_JOB_COLUMNS = [field.name for field in fields(Job) if field.name != "params"]
_RESULT_COLUMNS = ("run_seconds", "outcome", "peak_memory_mib", "cpus_used")
_KNOWN_COLUMNS = {*_TIME_COLUMNS, *_JOB_COLUMNS, *_RESULT_COLUMNS, *PREDICTED_COLUMNS}
_PARAM_PREFIX = "param."
_MAX_PARAM_COLUMNS = 100


def is_history_csv(source: Source) -> bool:
    header = source.header(lambda column: column == "run_seconds")
    return bool(header.columns)


def unknown_columns(source: Source) -> list[str]:
    return [column for column in source.header(_is_known).columns if column and not _is_known(column)]


def read_jobs(source: Source) -> list[Job]:
    """Read a file of tasks to predict. No row may be skipped, because the answers are matched to rows by position."""
    header = source.header(_is_known)
    if not header.columns:
        raise InputError(f"{source.name} has no column that describes a task, such as workload or work_units.")
    return [_read_job(row) for row in source.rows(header)]


def read_runs(source: Source, on_bad_row: OnBadRow) -> list[Run]:
    header = header_with(source, ["run_seconds"])
    runs = []
    for row in source.rows(header, on_bad_row):
        try:
            runs.append(read_run(row))
        except InputError as error:
            on_bad_row(error)
    return runs


def read_run(row: Row) -> Run:
    outcome = row.text("outcome").lower() or "completed"
    if outcome not in OUTCOMES:
        raise row.error("outcome", f"is not one of {', '.join(OUTCOMES)}")
    return Run(
        submitted_at=row.instant("submitted_at"),
        ended_at=row.instant("ended_at"),
        job=_read_job(row),
        run_seconds=row.required("run_seconds"),
        outcome=outcome,
        peak_memory_mib=row.number("peak_memory_mib"),
        cpus_used=row.number("cpus_used"),
    )


def history_lines(runs: Sequence[Run], **extra_columns: Sequence[object]) -> Iterator[str]:
    """Write runs as CSV, with a column for each of their commonest parameters.

    Each of the `extra_columns` has one value for each run.
    """
    param_names = _commonest_params(runs)
    param_columns = [_PARAM_PREFIX + name for name in param_names]
    yield writing.line([*_TIME_COLUMNS, *_JOB_COLUMNS, *param_columns, *_RESULT_COLUMNS, *extra_columns])
    for run, *extra_cells in zip(runs, *extra_columns.values(), strict=True):
        time_cells = [_format_instant(run.submitted_at), _format_instant(run.ended_at)]
        job_cells = [getattr(run.job, name) for name in _JOB_COLUMNS]
        param_cells = [run.job.params.get(name) for name in param_names]
        result_cells = [round(run.run_seconds, 3), run.outcome, run.peak_memory_mib, run.cpus_used]
        yield writing.line([*time_cells, *job_cells, *param_cells, *result_cells, *extra_cells])


def _is_known(column: str) -> bool:
    return column in _KNOWN_COLUMNS or column.startswith(_PARAM_PREFIX)


def _read_job(row: Row) -> Job:
    return Job(
        params=_read_params(row),
        user=writing.unescape(row.text("user")),
        workload=writing.unescape(row.text("workload")),
        variant=writing.unescape(row.text("variant")),
        gpu_model=writing.unescape(row.text("gpu_model")),
        gpu_tflops=row.number("gpu_tflops"),
        gpus=row.count("gpus"),
        cpus=row.count("cpus"),
        memory_mib=row.count("memory_mib"),
        limit_seconds=row.number("limit_seconds") or None,
        work_units=row.number("work_units"),
    )


def _read_params(row: Row) -> dict[str, float | str]:
    params: dict[str, float | str] = {}
    for column, text in row.cells.items():
        if column.startswith(_PARAM_PREFIX) and text:
            number = row.as_number(column)
            params[column.removeprefix(_PARAM_PREFIX)] = writing.unescape(text) if number is None else number
    return params


def _commonest_params(runs: Sequence[Run]) -> list[str]:
    uses: Counter[str] = Counter()
    for run in runs:
        uses.update(run.job.params.keys())
    return sorted(name for name, _ in uses.most_common(_MAX_PARAM_COLUMNS))


def _format_instant(instant: float | None) -> str:
    if instant is None:
        return ""
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"
