"""The titles and formats of figures, for the table and the report."""

from collections.abc import Callable, Mapping, Sequence

from gputide.core.units import describe_duration

Figures = Mapping[str, float | None]
"""A simulation's results by name. A figure that nothing was measured for is None."""

_SHARE = "{:.1%}".format
_COUNT = "{:,.0f}".format
_TITLES_AND_FORMATS: dict[str, tuple[str, Callable[[float], str]]] = {
    "goodput": ("Goodput: time in work that was kept", _SHARE),
    "standby_goodput": ("The part of it that was standby work", _SHARE),
    "finished_goodput": ("Time in tasks that finished", _SHARE),
    "lost": ("Time in work that was thrown away", _SHARE),
    "aborted": ("Time in work that was aborted", _SHARE),
    "min_yield": ("Lowest yield of a job", _SHARE),
    "gpu_allocated": ("GPUs allocated", _SHARE),
    "cpu_allocated": ("CPUs allocated", _SHARE),
    "deployed": ("Tasks that started", _SHARE),
    "finished": ("Tasks that finished", _SHARE),
    "left_over": ("Tasks waiting or running at the last submission", _SHARE),
    "promised": ("Tasks promised a start on submission", _SHARE),
    "broken_promises": ("Broken promises", _COUNT),
    "withdrawn_promises": ("Promises withdrawn by reclaims", _COUNT),
    "owner_seconds_used": ("GPU-seconds taken from owners", _COUNT),
    "median_turnaround_seconds": ("Median time from submission to finish", describe_duration),
    "max_stretch": ("Worst stretch: that time over run time", "{:,.1f}".format),
    "cpus_saved": ("CPUs saved, of those asked for", _SHARE),
    "slowdown": ("Most that trimming slowed a task", _SHARE),
    "tasks": ("Tasks", _COUNT),
    "jobs": ("Jobs", _COUNT),
    "pods": ("Pods", _COUNT),
    "pods_placed": ("Pods placed", _COUNT),
    "lent_gpu_hours": ("GPU-hours lent", _COUNT),
    "useful_gpu_hours": ("GPU-hours of work that was kept", _COUNT),
}


def rows(columns: Sequence[Figures]) -> list[list[str]]:
    """Return a table row for each figure, with its title and then its value in each column."""
    table = []
    for name, (title, format_value) in _TITLES_AND_FORMATS.items():
        if name in columns[0]:
            values = [figures[name] for figures in columns]
            cells = ["-" if value is None else format_value(value) for value in values]
            table.append([title, *cells])
    return table
