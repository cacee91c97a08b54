"""Reading demand from history CSV, or from a pod list in Alibaba's 2023 format."""

from collections.abc import Sequence
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.core.tables.reading import Row, Source, header_with, read_rows
from gputide.core.units import HOUR
from predictor.demand.series import Series, Use

_POD_TIME_COLUMNS = ("creation_time", "scheduled_time", "deletion_time")
_MILLI_PER_UNIT = 1000


def read(path: Path, nodes: Path | None = None) -> Series:
    """Read a file in either format. `nodes` is a node list that gives the capacity."""
    capacity = _read_capacity(nodes) if nodes else None
    source = Source.open(path)
    is_pod_list = bool(source.header(lambda column: column in _POD_TIME_COLUMNS).columns)
    if not is_pod_list:
        return of_runs(read_timed(path), capacity)
    header = header_with(source, [*_POD_TIME_COLUMNS, "num_gpu", "gpu_milli", "cpu_milli", "memory_mib"])
    pods = [_read_pod(row) for row in source.rows(header) if not row.is_blank("scheduled_time")]
    if not pods:
        raise InputError(f"{path.name} has no pod that was scheduled.")
    start = min(pod.arrived_at for pod in pods) // HOUR * HOUR
    # Pods that were still running are listed as deleted when the trace ends.
    end = max(pod.end for pod in pods)
    return Series.of(pods, start, end, capacity)


def of_runs(runs: Sequence[Run], capacity: Sequence[float] | None = None) -> Series:
    """Return the demand of runs up to the last submission, after which demand would only seem to die away."""
    if not runs:
        raise InputError("There are no runs.")
    uses = [Use.from_run(run) for run in runs]
    arrivals = [use.arrived_at for use in uses]
    start = min(arrivals) // HOUR * HOUR
    end = max(arrivals) // HOUR * HOUR
    return Series.of(uses, start, end, capacity)


def _read_pod(row: Row) -> Use:
    created_at, scheduled_at, deleted_at = map(row.required, _POD_TIME_COLUMNS)
    if deleted_at < scheduled_at:
        raise row.error("deletion_time", "is before scheduled_time")
    gpus = row.required("num_gpu")
    if gpus == 1:
        gpus = row.required("gpu_milli") / _MILLI_PER_UNIT
    return Use(
        arrived_at=created_at,
        start=scheduled_at,
        end=deleted_at,
        gpus=gpus,
        cpus=row.required("cpu_milli") / _MILLI_PER_UNIT,
        memory_mib=row.required("memory_mib"),
    )


def _read_capacity(path: Path) -> list[float]:
    divisors = {"gpu": 1, "cpu_milli": _MILLI_PER_UNIT, "memory_mib": 1}
    nodes = list(read_rows(path, divisors))
    totals = []
    for column, divisor in divisors.items():
        totals.append(sum(node.required(column) for node in nodes) / divisor)
    if not any(totals):
        raise InputError(f"{path.name} has no nodes.")
    return totals
