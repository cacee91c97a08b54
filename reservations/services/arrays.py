"""Arrays. A worker lets their tasks go as places come free, and sums them up.

Those tasks never write to their array's row, so nothing that holds a task's lock waits for an array's.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy

from django.db.models import Count, F, Max, QuerySet
from django.utils import timezone

from gputide.core.limits import MAX_FILES
from reservations.models import Output, State, Task
from reservations.models.base import new_id
from reservations.models.tasks import FINAL_STATES
from reservations.services import batch, locks, logs, states, wakeups
from reservations.services.errors import contained

_BATCH = 200
_LISTED = 15


def make_parts(array: Task, indices: Sequence[int]) -> None:
    ids = [new_id() for _ in indices] if array.slurm is None else batch.job_numbers(len(indices))
    model = copy(array)
    model.parent, model.array_size, model.max_running, model.asked, model.sealed_secrets = array, 0, None, {}, ""
    model.ready_at, model.reason, model.message = None, "array", "Waiting for its turn in the array."

    def part(part_id: str, index: int) -> Task:
        twin = copy(model)
        twin.pk, twin.array_index = part_id, index
        return twin

    Task.objects.bulk_create(map(part, ids, indices), batch_size=_BATCH)


def open_arrays() -> QuerySet[Task]:
    return Task.objects.filter(array_size__gt=0, closed_at=None)


def advance() -> None:
    for seen in open_arrays():
        if seen.cancel_requested or _counts(seen) != seen.array_counts or _next_in_turn(seen).exists():
            with contained(f"Array {seen.pk}"), locks.task(seen.pk) as array:
                if not array.final:
                    _let_go(array)
                    _sum_up(array)


def _next_in_turn(array: Task) -> QuerySet[Task]:
    unfinished = array.parts.filter(closed_at=None)
    places = array.max_running - unfinished.exclude(ready_at=None).count() if array.max_running else array.array_size
    return unfinished.filter(ready_at=None).order_by("array_index")[: max(0, places) if array.ready_at else 0]


def _let_go(array: Task) -> None:
    now, pending = timezone.now(), array.parts.filter(state=State.PENDING)
    if array.cancel_requested:
        changes = {"state": State.CANCELLED, "reason": "cancelled", "message": "Its array was cancelled."}
        _update(pending, closed_at=now, cancel_requested=True, **changes)
    elif _update(
        pending.filter(pk__in=_next_in_turn(array)),
        ready_at=now,
        input_bytes=array.input_bytes,
        reason="submitted",
        message="Waiting for the planner.",
    ):
        wakeups.planner()


def _update(parts: QuerySet[Task], **changes: object) -> int:
    """A row that someone else holds is left for the next round."""
    free = parts.select_for_update(no_key=True, skip_locked=True)
    return Task.objects.filter(pk__in=free).update(revision=F("revision") + 1, **changes)


def _counts(array: Task) -> dict[str, int]:
    return dict(array.parts.order_by().values_list("state").annotate(Count("pk")))


def _sum_up(array: Task) -> None:
    counts, before = _counts(array), array.array_counts
    array.array_counts = counts
    summary = f"Of {array.array_size:,}: {', '.join(f'{counts[s]:,} {s}' for s in State.values if s in counts)}."
    if counts.keys() <= FINAL_STATES:
        _finish(array, summary)
    elif array.state == State.PENDING and array.parts.filter(attempt__gt=0).exists() and not array.cancel_requested:
        states.move(array, State.RUNNING, "started", summary)
    elif counts != before:
        if array.ready_at and not array.cancel_requested:
            array.reason, array.message = _outlook(array, summary)
        if any(counts.get(state) != before.get(state) for state in FINAL_STATES):
            logs.note(array, summary)
        states.save(array)


def _outlook(array: Task, summary: str) -> tuple[str, str]:
    """Where nothing is booked, the array says why its first task waits."""
    first = array.parts.filter(closed_at=None).order_by("array_index").first()
    if first and first.state == State.PENDING and array.array_counts.keys() <= {State.PENDING, *FINAL_STATES}:
        return first.reason, f"{summary} {first.message}"
    return "started" if array.state == State.RUNNING else "booked", summary


def _finish(array: Task, summary: str) -> None:
    array.highest_exit_code = array.parts.aggregate(code=Max("reservation__exit_code"))["code"]
    _gather_outputs(array)
    failed = array.parts.exclude(state=State.COMPLETED).order_by("array_index")
    for part in failed.exclude(state=State.CANCELLED)[:_LISTED]:
        last_line = "".join(f" Its last line: {line}" for line in logs.last_lines(part, 1))
        logs.note(array, f"index {part.array_index}, task {part.pk}: {part.message}{last_line}")
    if array.reason == "dependency_failed":
        states.move(array, State.CANCELLED, array.reason, array.message)
    elif not failed.exists():
        states.move(array, State.COMPLETED, "array_completed", summary)
    elif array.cancel_requested:
        states.move(array, State.CANCELLED, "cancelled", summary)
    else:
        states.move(array, State.FAILED, "array_failed", summary)


def _gather_outputs(array: Task) -> None:
    """In one folder, as on a shared disk. Where tasks disagree about a name, each one's goes under its index."""
    files = Output.objects.filter(task__parent=array).annotate(index=F("task__array_index")).order_by("index", "path")
    versions: dict[str, set[str]] = defaultdict(set)
    for path, sha256 in files.values_list("path", "sha256")[:MAX_FILES]:
        versions[path].add(sha256)
    gathered = []
    for output in files[:MAX_FILES].iterator():
        if len(versions[output.path]) > 1:
            output.path = f"{output.index}/{output.path}"
        output.pk, output.task = None, array
        gathered.append(output)
    Output.objects.bulk_create(gathered, batch_size=_BATCH, ignore_conflicts=True)
    if files.count() > MAX_FILES:
        logs.note(array, f"only the first {MAX_FILES:,} files are gathered here; each task has all of its own")
