"""Reading past runs from a file of history CSV, sacct's output or the Standard Workload Format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history import csv_format, sacct, swf
from gputide.core.history.runs import Run
from gputide.core.tables.reading import OnBadRow, Source, read_rows

_MAX_BAD_ROWS = 1000


@dataclass(frozen=True)
class History:
    runs: list[Run]
    problems: list[str]
    """A message for each row that was skipped."""
    unfinished: int
    """The number of jobs that had not ended, or never ran."""
    unknown_columns: Sequence[str] = ()


def read(source: Source) -> History:
    """Read a file in any of the formats, skipping bad rows. A file with only bad rows, or very many, is refused."""
    problems: list[str] = []

    def record_problem(error: InputError) -> None:
        problems.append(str(error))
        if len(problems) > _MAX_BAD_ROWS:
            raise InputError(f"More than {_MAX_BAD_ROWS:,} rows cannot be read. The first: {problems[0]}")

    is_csv = csv_format.is_history_csv(source)
    read_format = csv_format.read_runs if is_csv else _read_scheduler_log
    entries = read_format(source, record_problem)
    runs = [run for run in entries if run is not None]
    if problems and not runs:
        raise InputError(problems[0])
    return History(
        runs=runs,
        problems=problems,
        unfinished=len(entries) - len(runs),
        unknown_columns=csv_format.unknown_columns(source) if is_csv else (),
    )


def read_timed(path: Path) -> list[Run]:
    """Read history CSV for a replay. No row may be skipped, and each must say when it was submitted."""
    runs = []
    for row in read_rows(path, ["run_seconds", "submitted_at"]):
        if row.is_blank("submitted_at"):
            raise row.error("submitted_at", "is blank, and is needed here")
        runs.append(csv_format.read_run(row))
    return runs


def _read_scheduler_log(source: Source, on_bad_row: OnBadRow) -> Sequence[Run | None]:
    """Return a run for each job in sacct's output or in SWF, or None for a job that is unfinished."""
    if header := sacct.find_header(source):
        return sacct.read(source, header, on_bad_row)
    if swf.is_swf(source):
        return swf.read(source, on_bad_row)
    raise InputError(
        f"{source.name} is not history CSV, which has a column named run_seconds, nor SWF, nor sacct's output with its "
        f"header. From Slurm, export it with: {sacct.EXPORT_COMMAND}"
    )
