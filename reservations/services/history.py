"""Past runs on their way out, as history CSV."""

from collections.abc import Iterator
from dataclasses import replace

from django.db.models import QuerySet

from gputide.core.history import Run
from gputide.core.history_csv import history_lines
from reservations.models import PastRun, User

_MAX_RUNS = 100_000


def lines(reader: User, past: QuerySet[PastRun]) -> Iterator[str]:
    """The latest runs. An owner learns how their hosts were used, but not by whom or for what."""
    aliases: dict[str, dict[str, str]] = {"user": {}, "workload": {}, "variant": {}}

    def alias(kind: str, name: str) -> str:
        return name and aliases[kind].setdefault(name, f"{kind} {len(aliases[kind]) + 1}")

    def shown(row: PastRun) -> Run:
        run = row.run
        if reader.is_superuser or row.user_id == reader.pk:
            return run
        user, workload, variant = (alias(kind, getattr(run.job, kind)) for kind in aliases)
        return replace(run, job=replace(run.job, user=user, workload=workload, variant=variant, params={}))

    runs = [shown(row) for row in list(past.reverse()[:_MAX_RUNS])[::-1]]
    return history_lines(runs, sorted({name for run in runs for name in run.job.params}))
