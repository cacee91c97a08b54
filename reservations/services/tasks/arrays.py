"""Arrays, which run one task for each of many indices. Those tasks are the array's parts.

A worker hands the parts to the planner as places come free, and sums up their states in the array. Parts never write
to their array's row, so nothing that holds a part's lock waits for an array's.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Exists, F, Max, OuterRef, QuerySet
from django.utils import timezone

from gputide.core.limits import MAX_FILES
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import State, Task
from reservations.models.base import new_id
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import bulk_writes, locks, wakeups
from reservations.services.base.errors import logged_on_failure, skipped_on_failure
from reservations.services.files import array_outputs, logs
from reservations.services.states import task_states
from reservations.services.tasks import slurm_variables

_MAX_FAILURES_LOGGED = 15
# The planner looks at every pending task whenever time comes free, and all parts of an array ask for the same. So it
# is given only this many parts that have no place.
_MAX_UNPLACED_PARTS = 100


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
        ids = slurm_variables.new_job_numbers(len(indices))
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
    """Hand the planner the next parts of each array, and bring the array's own state up to date."""
    for unlocked_array in open_arrays().select_related("array_details"):
        if not _needs_advancing(unlocked_array):
            continue
        with skipped_on_failure(f"Array {unlocked_array.pk}"), locks.task(unlocked_array.pk) as array:
            if array.final:
                continue
            if array.cancel_requested:
                _cancel_pending_parts(array)
            else:
                _release_next_parts(array)
            _update_from_parts(array)


def finish_ended() -> None:
    """Gather the files of each array whose parts have all ended, and end the array."""
    unfinished_parts = Task.objects.filter(parent=OuterRef("pk"), closed_at=None)
    for unlocked_array in open_arrays().exclude(Exists(unfinished_parts)):
        with logged_on_failure(f"Array {unlocked_array.pk}"):
            has_gathered_all = array_outputs.gather(unlocked_array)
            with locks.task(unlocked_array.pk) as array:
                if array.final:
                    continue
                if not has_gathered_all:
                    logs.note(
                        array, f"only the first {MAX_FILES:,} files are gathered here; each task has all of its own"
                    )
                _finish(array)


def _needs_advancing(unlocked_array: Task) -> bool:
    array = unlocked_array
    counts = _count_parts_by_state(array)
    if counts != array.array_details.counts:
        return True
    if _choose_reason_and_message(array, counts) != (array.reason, array.message):
        return True
    return array.cancel_requested or _next_parts(array).exists()


def _next_parts(array: Task) -> QuerySet[Task]:
    """Return the parts that may go to the planner now. There are none while the array waits for other tasks."""
    unfinished = array.parts.filter(closed_at=None)
    released = unfinished.exclude(ready_at=None)
    free_places = 0
    if array.ready_at:
        free_places = _MAX_UNPLACED_PARTS - released.filter(state=State.PENDING).count()
    if max_running := array.array_details.max_running:
        free_places = min(free_places, max_running - released.count())
    waiting = unfinished.filter(ready_at=None).order_by("array_index")
    return waiting[: max(0, free_places)]


def _cancel_pending_parts(array: Task) -> None:
    _update_unlocked_parts(
        array.parts.filter(state=State.PENDING),
        closed_at=timezone.now(),
        cancel_requested=True,
        state=State.CANCELLED,
        reason=Reason.CANCELLED,
        message=TaskMessage.CANCELLED_WITH_ARRAY(),
    )


def _release_next_parts(array: Task) -> None:
    now = timezone.now()
    pending = array.parts.filter(state=State.PENDING)
    released_count = _update_unlocked_parts(
        pending.filter(pk__in=_next_parts(array)),
        ready_at=now,
        input_bytes=array.input_bytes,
        reason=Reason.SUBMITTED,
        message=TaskMessage.WAITING_FOR_PLANNER(),
    )
    if released_count:
        wakeups.wake_planner()


def _update_unlocked_parts(parts: QuerySet[Task], **changes: object) -> int:
    """Return how many parts were changed. A part that someone else has locked is left for the next time."""
    available = parts.select_for_update(no_key=True, skip_locked=True)
    return Task.objects.filter(pk__in=available).update(revision=F("revision") + 1, **changes)


def _update_from_parts(array: Task) -> None:
    """Store how many parts are in each state, and give the array the state and the message that follow from that."""
    old_counts = array.array_details.counts
    counts = _count_parts_by_state(array)
    reason, message = _choose_reason_and_message(array, counts)
    summary = _summarise(array, counts)
    if counts.keys() <= FINAL_STATES:
        wakeups.wake_worker("gputide.finish_arrays")
        return
    array.array_details.counts = counts
    array.array_details.save()

    if array.state == State.PENDING and array.parts.filter(attempt__gt=0).exists() and not array.cancel_requested:
        task_states.move(array, State.RUNNING, Reason.STARTED, summary)
    elif counts != old_counts or reason != array.reason or message != array.message:
        array.reason = reason
        array.message = message
        have_more_ended = any(counts.get(state) != old_counts.get(state) for state in FINAL_STATES)
        if have_more_ended:
            logs.note(array, str(summary))
        task_states.save(array)


def _count_parts_by_state(array: Task) -> dict[str, int]:
    return dict(array.parts.order_by().values_list("state").annotate(Count("pk")))


def _summarise(array: Task, counts: dict[str, int]) -> Message:
    listed_counts = ", ".join(f"{counts[state]:,} {state}" for state in State.values if state in counts)
    return TaskMessage.ARRAY_SUMMARY(size=array.array_size, counts=listed_counts)


def _choose_reason_and_message(array: Task, counts: dict[str, int]) -> tuple[str, Message]:
    """While none of its parts has a place, an array also says why the first of them waits."""
    if array.ready_at is None or array.cancel_requested:
        return array.reason, array.message
    summary = _summarise(array, counts)
    is_nothing_booked = counts.keys() <= {State.PENDING, *FINAL_STATES}
    if is_nothing_booked:
        first_waiting = array.parts.filter(closed_at=None).order_by("array_index").first()
        if first_waiting:
            return first_waiting.reason, Message.join(summary, first_waiting.message)
    reason = Reason.STARTED if array.state == State.RUNNING else Reason.BOOKED
    return reason, summary


def _finish(array: Task) -> None:
    """End an array whose parts have all ended, and whose files have been gathered."""
    counts = _count_parts_by_state(array)
    summary = _summarise(array, counts)
    array.array_details.counts = counts
    array.array_details.highest_exit_code = array.parts.aggregate(code=Max("reservation__exit_code"))["code"]
    array.array_details.save()

    uncompleted = array.parts.exclude(state=State.COMPLETED).order_by("array_index")
    _log_result(array, summary, failed_parts=uncompleted.exclude(state=State.CANCELLED))
    if array.reason == Reason.DEPENDENCY_FAILED:
        task_states.move(array, State.CANCELLED, Reason.DEPENDENCY_FAILED, array.message)
    elif not uncompleted.exists():
        task_states.move(array, State.COMPLETED, Reason.ARRAY_COMPLETED, summary)
    elif array.cancel_requested:
        task_states.move(array, State.CANCELLED, Reason.CANCELLED, summary)
    else:
        task_states.move(array, State.FAILED, Reason.ARRAY_FAILED, summary)


def _log_result(array: Task, summary: Message, failed_parts: QuerySet[Task]) -> None:
    logs.note(array, str(summary))
    for part in failed_parts[:_MAX_FAILURES_LOGGED]:
        note = f"index {part.array_index}, task {part.pk}: {part.message}"
        for last_line in logs.last_lines(part, 1):
            note += f" Its last line: {last_line}"
        logs.note(array, note)
    logs.note(array, "each of its tasks has a log of its own")
