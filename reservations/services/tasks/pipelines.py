"""Tasks that come after others. Such a task gets no place and no promise until the earlier tasks allow it to run."""

from collections.abc import Sequence

from django.db.models import Q, Sum
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.paths import clean_path
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Dependency, State, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import Invalid, skipped_on_failure
from reservations.services.states import task_states

On = Dependency.On

_MAX_TASKS_NAMED = 3


def clean_dependencies(after: Sequence[Dependency]) -> None:
    """Normalise the paths of new dependencies, and refuse one that can never be met."""
    for dependency in after:
        if dependency.on == On.STARTED:
            dependency.path = ""  # A task that has only started has no outputs to hand on.
        if _is_ruled_out(dependency):
            raise Invalid("after", f"{_explain_why_ruled_out(dependency)} Name another task to come after.")
        if dependency.path:
            try:
                dependency.path = clean_path(dependency.path)
            except InputError as error:
                raise Invalid("after", str(error)) from None


def make_wait(new_task: Task, after: Sequence[Dependency]) -> None:
    """Keep a task from the planner until the tasks before it allow it to run."""
    named_ids = ", ".join(dependency.earlier.pk for dependency in after[:_MAX_TASKS_NAMED])
    new_task.ready_at = None
    new_task.reason = Reason.DEPENDENCY
    if len(after) > _MAX_TASKS_NAMED:
        new_task.message = TaskMessage.WAITING_FOR_MANY_TASKS(tasks=named_ids, more=len(after) - _MAX_TASKS_NAMED)
    else:
        new_task.message = TaskMessage.WAITING_FOR_TASKS(tasks=named_ids)


def advance() -> None:
    """Hand the planner the tasks whose turn has come, and end those whose turn never will."""
    earlier_has_ended = Q(earlier__closed_at__isnull=False)
    awaited_start_has_come = Q(on=On.STARTED, earlier__state__in=[State.RUNNING, State.FINISHING])
    decidable = Dependency.objects.filter(earlier_has_ended | awaited_start_has_come, is_decided=False)
    for task_id in set(decidable.values_list("task", flat=True)):
        with skipped_on_failure(f"Task {task_id}"), locks.task(task_id) as task:
            decidable.filter(task=task).update(is_decided=True)
            if task.ready_at is None and not task.final and not task.cancel_requested:
                _release_or_cancel(task)


def _release_or_cancel(task: Task) -> None:
    """The task goes on waiting if none of its dependencies is ruled out and some are still undecided."""
    dependencies = list(task.dependencies.select_related("earlier"))
    ruled_out = [dependency for dependency in dependencies if _is_ruled_out(dependency)]
    if ruled_out:
        _cancel(task, ruled_out[0])
    elif all(dependency.is_decided for dependency in dependencies):
        _release(task, dependencies)
    wakeups.wake_planner()


def _cancel(task: Task, ruled_out: Dependency) -> None:
    task.cancel_requested = True
    # An array passes the cancellation on to its parts, and ends only after them.
    state = task.state if task.array_size else State.CANCELLED
    task_states.move(task, state, Reason.DEPENDENCY_FAILED, _explain_why_ruled_out(ruled_out))


def _release(task: Task, dependencies: Sequence[Dependency]) -> None:
    for dependency in dependencies:
        if dependency.path:
            task.input_bytes += dependency.earlier.outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
    task.ready_at = timezone.now()
    task_states.move(task, State.PENDING, Reason.SUBMITTED, TaskMessage.DEPENDENCIES_MET())


def _is_ruled_out(dependency: Dependency) -> bool:
    """Whether the earlier task has ended in the wrong way, or has lost the files that the later one needs."""
    earlier = dependency.earlier
    if not earlier.final:
        return False
    end_that_did_not_come = On.FAILED if earlier.state == State.COMPLETED else On.COMPLETED
    return dependency.on == end_that_did_not_come or _needs_deleted_files(dependency)


def _needs_deleted_files(dependency: Dependency) -> bool:
    return bool(dependency.path and dependency.earlier.files_deleted_at)


def _explain_why_ruled_out(dependency: Dependency) -> Message:
    earlier = dependency.earlier
    if _needs_deleted_files(dependency):
        return TaskMessage.EARLIER_FILES_DELETED(task=earlier.pk)
    return TaskMessage.EARLIER_ENDED_OTHERWISE(task=earlier.pk, wanted=str(dependency.on), state=str(earlier.state))
