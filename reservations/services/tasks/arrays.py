"""Arrays. A worker lets their tasks go as places come free, and sums them up.

Those tasks never write to their array's row, so nothing that holds a task's lock waits for an array's.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Count, F, Max, QuerySet
from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import State, Task
from reservations.models.base import new_id
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import bulk_writes, locks, wakeups
from reservations.services.base.errors import contained
from reservations.services.files import array_outputs, logs
from reservations.services.states import task_states
from reservations.services.tasks import slurm_variables

_LISTED = 15
# The planner looks at every pending task whenever time comes free, and those of one array all ask for the same.
_MAX_UNPLACED = 100


def make_parts(array: Task, indices: Sequence[int]) -> None:
    """Store a copy of the array for each index. The request and the secrets stay with the array alone."""
    pattern = array.copy()
    pattern.parent = array
    pattern.array_size = 0
    pattern.ready_at = None
    pattern.reason = Reason.ARRAY
    pattern.message = TaskMessage.WAITING_IN_ARRAY()
    pattern.program.asked = {}
    pattern.program.sealed_secrets = ""
    if array.program.slurm is None:
        ids = [new_id() for _ in indices]
    else:
        ids = slurm_variables.job_numbers(len(indices))
        pattern.program.slurm = array.program.slurm | {"array": _slurm_bounds(array, indices)}

    parts = []
    for part_id, index in zip(ids, indices, strict=True):
        part = pattern.copy()
        part.pk = part_id
        part.array_index = index
        parts.append(part)
    bulk_writes.insert_tasks(parts)


def _slurm_bounds(array: Task, indices: Sequence[Any]) -> dict[str, int]:
    """An array that runs some of another's indices again tells its script the bounds of that whole array."""
    if whole_array := array.array_details.whole_array:
        indices = list(whole_array.parts.values_list("array_index", flat=True))
    return {"COUNT": len(indices), "MIN": min(indices), "MAX": max(indices)}


def open_arrays() -> QuerySet[Task]:
    return Task.objects.filter(array_size__gt=0, closed_at=None)


def advance() -> None:
    for seen in open_arrays().select_related("array_details"):
        counts = _counts(seen)
        has_changed = counts != seen.array_details.counts or _outlook(seen, counts) != (seen.reason, seen.message)
        if has_changed or seen.cancel_requested or _next_in_turn(seen).exists():
            with contained(f"Array {seen.pk}"), locks.task(seen.pk) as array:
                if not array.final:
                    _let_go(array)
                    _sum_up(array)


def _next_in_turn(array: Task) -> QuerySet[Task]:
    unfinished = array.parts.filter(closed_at=None)
    let_go = unfinished.exclude(ready_at=None)
    places = _MAX_UNPLACED - let_go.filter(state=State.PENDING).count() if array.ready_at else 0
    if array.array_details.max_running:
        places = min(places, array.array_details.max_running - let_go.count())
    return unfinished.filter(ready_at=None).order_by("array_index")[: max(0, places)]


def _let_go(array: Task) -> None:
    now, pending = timezone.now(), array.parts.filter(state=State.PENDING)
    if array.cancel_requested:
        changes = {"state": State.CANCELLED, "reason": Reason.CANCELLED, "message": TaskMessage.CANCELLED_WITH_ARRAY()}
        _update(pending, closed_at=now, cancel_requested=True, **changes)
    elif _update(
        pending.filter(pk__in=_next_in_turn(array)),
        ready_at=now,
        input_bytes=array.input_bytes,
        reason=Reason.SUBMITTED,
        message=TaskMessage.WAITING_FOR_PLANNER(),
    ):
        wakeups.planner()


def _update(parts: QuerySet[Task], **changes: object) -> int:
    """A row that someone else holds is left for the next round."""
    free = parts.select_for_update(no_key=True, skip_locked=True)
    return Task.objects.filter(pk__in=free).update(revision=F("revision") + 1, **changes)


def _counts(array: Task) -> dict[str, int]:
    return dict(array.parts.order_by().values_list("state").annotate(Count("pk")))


def _summary(array: Task, counts: dict[str, int]) -> Message:
    listed = ", ".join(f"{counts[state]:,} {state}" for state in State.values if state in counts)
    return TaskMessage.ARRAY_SUMMARY(size=array.array_size, counts=listed)


def _sum_up(array: Task) -> None:
    counts, before = _counts(array), array.array_details.counts
    array.array_details.counts, outlook = counts, _outlook(array, counts)
    array.array_details.save()
    if counts.keys() <= FINAL_STATES:
        _finish(array, _summary(array, counts))
    elif array.state == State.PENDING and array.parts.filter(attempt__gt=0).exists() and not array.cancel_requested:
        task_states.move(array, State.RUNNING, Reason.STARTED, _summary(array, counts))
    elif counts != before or outlook != (array.reason, array.message):
        array.reason, array.message = outlook
        if any(counts.get(state) != before.get(state) for state in FINAL_STATES):
            logs.note(array, str(_summary(array, counts)))
        task_states.save(array)


def _outlook(array: Task, counts: dict[str, int]) -> tuple[str, Message]:
    """Its reason and message. Where nothing is booked, it says why its first task waits."""
    if array.ready_at is None or array.cancel_requested:
        return array.reason, array.message
    is_unplaced = counts.keys() <= {State.PENDING, *FINAL_STATES}
    if is_unplaced and (first := array.parts.filter(closed_at=None).order_by("array_index").first()):
        return first.reason, Message.join(_summary(array, counts), first.message)
    return Reason.STARTED if array.state == State.RUNNING else Reason.BOOKED, _summary(array, counts)


def _finish(array: Task, summary: Message) -> None:
    array.array_details.highest_exit_code = array.parts.aggregate(code=Max("reservation__exit_code"))["code"]
    array.array_details.save()
    array_outputs.gather(array)
    logs.note(array, str(summary))
    failed = array.parts.exclude(state=State.COMPLETED).order_by("array_index")
    for part in failed.exclude(state=State.CANCELLED)[:_LISTED]:
        last_line = "".join(f" Its last line: {line}" for line in logs.last_lines(part, 1))
        logs.note(array, f"index {part.array_index}, task {part.pk}: {part.message}{last_line}")
    logs.note(array, f"`gputide ls {array.pk}` lists its tasks, which have logs of their own")
    if array.reason == Reason.DEPENDENCY_FAILED:
        task_states.move(array, State.CANCELLED, Reason.DEPENDENCY_FAILED, array.message)
    elif not failed.exists():
        task_states.move(array, State.COMPLETED, Reason.ARRAY_COMPLETED, summary)
    elif array.cancel_requested:
        task_states.move(array, State.CANCELLED, Reason.CANCELLED, summary)
    else:
        task_states.move(array, State.FAILED, Reason.ARRAY_FAILED, summary)
