"""Past runs from a file in any of the three formats."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history import csv_format, sacct, swf
from gputide.core.history.runs import Run
from gputide.core.tables.reading import Skip, Source, header_with, read_rows

_MAX_BAD_ROWS = 1000


@dataclass(frozen=True)
class History:
    runs: list[Run]
    problems: list[str]
    """One for each row that was skipped."""
    unfinished: int
    """Jobs that had not ended, or never ran."""
    unknown_columns: Sequence[str] = ()


def read(source: Source) -> History:
    """A bad row is skipped. But a file with no good row, or very many bad ones, is refused."""
    problems: list[str] = []

    def skip(error: InputError) -> None:
        problems.append(str(error))
        if len(problems) > _MAX_BAD_ROWS:
            raise InputError(f"More than {_MAX_BAD_ROWS:,} rows cannot be read. The first: {problems[0]}")

    is_csv = bool(source.header("run_seconds".__eq__).columns)
    jobs = _from_csv(source, skip) if is_csv else _from_scheduler(source, skip)
    runs = [run for run in jobs if run]
    if problems and not runs:
        raise InputError(problems[0])
    return History(runs, problems, len(jobs) - len(runs), csv_format.unknown_columns(source) if is_csv else ())


def _from_scheduler(source: Source, skip: Skip) -> list[Run | None]:
    if header := sacct.header_of(source):
        return sacct.read(source, header, skip)
    if swf.is_swf(source):
        return swf.read(source, skip)
    raise InputError(
        f"{source.name} is not history CSV, which has a column named run_seconds, nor SWF, nor sacct's output with its "
        f"header. From Slurm, export it with: {sacct.EXPORT}"
    )


def _from_csv(source: Source, skip: Skip) -> list[Run | None]:
    runs: list[Run | None] = []
    for row in source.rows(header_with(source, ["run_seconds"]), skip):
        try:
            runs.append(csv_format.read_run(row))
        except InputError as error:
            skip(error)
    return runs


def read_timed(path: Path) -> list[Run]:
    """History CSV to replay: every row counts, and says when it was submitted."""
    runs = []
    for row in read_rows(path, ["run_seconds", "submitted_at"]):
        if row.is_blank("submitted_at"):
            raise row.error("submitted_at", "is blank, and is needed here")
        runs.append(csv_format.read_run(row))
    return runs
