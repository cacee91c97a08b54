"""Demand from history CSV, or from a pod list in Alibaba's 2023 format."""

from collections.abc import Sequence
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.core.tables.reading import Row, Source, header_with, read_rows
from gputide.core.units import HOUR
from predictor.demand.series import Series, Use

_TIMES = ("creation_time", "scheduled_time", "deletion_time")


def read(path: Path, nodes: Path | None = None) -> Series:
    capacity, source = _capacity(nodes) if nodes else None, Source.open(path)
    if not source.header(_TIMES.__contains__).columns:
        return of_runs(read_timed(path), capacity)
    header = header_with(source, [*_TIMES, "num_gpu", "gpu_milli", "cpu_milli", "memory_mib"])
    if not (pods := [_pod(row) for row in source.rows(header) if not row.is_blank("scheduled_time")]):
        raise InputError(f"{path.name} has no pod that was scheduled.")
    # Those that were still running are listed as deleted when the trace ends.
    return Series.of(pods, min(pod.arrived_at for pod in pods) // HOUR * HOUR, max(pod.end for pod in pods), capacity)


def of_runs(runs: Sequence[Run], capacity: Sequence[float] | None = None) -> Series:
    """Up to the last submission, after which demand only seems to die away."""
    if not (uses := [Use.of(run) for run in runs]):
        raise InputError("There are no runs.")
    arrivals = [use.arrived_at for use in uses]
    return Series.of(uses, min(arrivals) // HOUR * HOUR, max(arrivals) // HOUR * HOUR, capacity)


def _pod(row: Row) -> Use:
    created, scheduled, deleted = map(row.required, _TIMES)
    if deleted < scheduled:
        raise row.error("deletion_time", "is before scheduled_time")
    gpus = row.required("gpu_milli") / 1000 if (count := row.required("num_gpu")) == 1 else count
    return Use(created, scheduled, deleted, gpus, row.required("cpu_milli") / 1000, row.required("memory_mib"))


def _capacity(path: Path) -> list[float]:
    units = {"gpu": 1, "cpu_milli": 1000, "memory_mib": 1}
    nodes = list(read_rows(path, units))
    if not any(totals := [sum(row.required(name) for row in nodes) / unit for name, unit in units.items()]):
        raise InputError(f"{path.name} has no nodes.")
    return totals
