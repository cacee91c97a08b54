"""Tasks that come after others. Such a task has no place and no promise until those allow it to run."""

from collections.abc import Sequence

from django.db.models import Q, Sum
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.paths import clean_path
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Dependency, State, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import Invalid, contained
from reservations.services.states import task_states

On = Dependency.On

_LISTED = 3


def check(after: Sequence[Dependency]) -> None:
    for dependency in after:
        if dependency.on == On.STARTED:
            dependency.path = ""
        if _is_ruled_out(dependency):
            raise Invalid("after", f"{_never(dependency)} Name another task to come after.")
        try:
            dependency.path = dependency.path and clean_path(dependency.path)
        except InputError as error:
            raise Invalid("after", str(error)) from None


def make_wait(new_task: Task, after: Sequence[Dependency]) -> None:
    """Keep a task from the planner until the tasks before it allow it to run."""
    listed = ", ".join(dependency.earlier.pk for dependency in after[:_LISTED])
    new_task.ready_at = None
    new_task.reason = Reason.DEPENDENCY
    if len(after) > _LISTED:
        new_task.message = TaskMessage.WAITING_FOR_MANY_TASKS(tasks=listed, more=len(after) - _LISTED)
    else:
        new_task.message = TaskMessage.WAITING_FOR_TASKS(tasks=listed)


def advance() -> None:
    """Let go of the tasks whose turn has come, and end those whose turn never will."""
    has_started = Q(on=On.STARTED, earlier__state__in=[State.RUNNING, State.FINISHING])
    ripe = Dependency.objects.filter(Q(earlier__closed_at__isnull=False) | has_started, is_decided=False)
    for task_id in set(ripe.values_list("task", flat=True)):
        with contained(f"Task {task_id}"), locks.task(task_id) as task:
            ripe.filter(task=task).update(is_decided=True)
            if task.ready_at is None and not (task.final or task.cancel_requested):
                _decide(task)


def _decide(task: Task) -> None:
    after = list(task.dependencies.select_related("earlier"))
    if hopeless := next(filter(_is_ruled_out, after), None):
        task.cancel_requested = True  # which an array passes on to its tasks
        task_states.move(
            task, task.state if task.array_size else State.CANCELLED, Reason.DEPENDENCY_FAILED, _never(hopeless)
        )
    elif all(dependency.is_decided for dependency in after):
        for dependency in filter(lambda dependency: dependency.path, after):
            task.input_bytes += dependency.earlier.outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
        task.ready_at = timezone.now()
        task_states.move(task, State.PENDING, Reason.SUBMITTED, TaskMessage.DEPENDENCIES_MET())
    wakeups.planner()


def _is_ruled_out(dependency: Dependency) -> bool:
    earlier = dependency.earlier
    other_end = On.FAILED if earlier.state == State.COMPLETED else On.COMPLETED
    return earlier.final and (dependency.on == other_end or bool(dependency.path and earlier.files_deleted_at))


def _never(dependency: Dependency) -> Message:
    earlier = dependency.earlier
    if dependency.path and earlier.files_deleted_at:
        return TaskMessage.EARLIER_FILES_DELETED(task=earlier.pk)
    return TaskMessage.EARLIER_ENDED_OTHERWISE(task=earlier.pk, wanted=str(dependency.on), state=str(earlier.state))
