"""The history CSV: a row for each run. docs/simulator.md lists its columns."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

from gputide.core.history import OUTCOMES, Job, Run
from gputide.core.tables import Row, read_rows

_PARAM = "param."
_JOB_COLUMNS = [field.name for field in fields(Job) if field.name != "params"]
# A spreadsheet would run a cell that begins like this, unless an apostrophe comes first.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


def read_history(path: Path, also_required: Sequence[str] = ()) -> list[Run]:
    return [_run(row, also_required) for row in read_rows(path, ["run_seconds", *also_required])]


def _run(row: Row, also_required: Sequence[str]) -> Run:
    if blank := next((column for column in also_required if not row.text(column)), None):
        raise row.error(blank, "is blank, and is needed here")
    outcome = row.text("outcome").lower() or "completed"
    if outcome not in OUTCOMES:
        raise row.error("outcome", f"is not one of {', '.join(OUTCOMES)}")
    params = {name.removeprefix(_PARAM): text for name, text in row.cells.items() if name.startswith(_PARAM) and text}
    job = Job(
        user=_label(row.text("user")),
        workload=_label(row.text("workload")),
        variant=_label(row.text("variant")),
        gpu_model=_label(row.text("gpu_model")),
        gpu_tflops=row.number("gpu_tflops"),
        gpus=row.count("gpus"),
        cpus=row.count("cpus"),
        memory_mib=row.count("memory_mib"),
        limit_seconds=row.number("limit_seconds") or None,
        work_units=row.number("work_units"),
        params={name: _label(text) if (n := row.as_number(text)) is None else n for name, text in params.items()},
    )
    return Run(job, row.required("run_seconds"), outcome, row.instant("submitted_at"), row.instant("ended_at"))


def _label(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA) else text


def history_lines(runs: Iterable[Run], param_names: Sequence[str]) -> Iterator[str]:
    params = [_PARAM + name for name in param_names]
    yield _line(["submitted_at", "ended_at", *_JOB_COLUMNS, *params, "run_seconds", "outcome"])
    for run in runs:
        job = [*(getattr(run.job, name) for name in _JOB_COLUMNS), *map(run.job.params.get, param_names)]
        yield _line([_iso(run.submitted_at), _iso(run.ended_at), *job, round(run.run_seconds, 3), run.outcome])


def _iso(instant: float | None) -> str:
    return "" if instant is None else f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _line(cells: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(f"'{c}" if isinstance(c, str) and c.startswith(_FORMULA) else c for c in cells)
    return text.getvalue()
