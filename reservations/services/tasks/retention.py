"""Deleting a task's files, when its user asks or its time is up. The task itself stays, for the accounts of use."""

from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from reservations.messages import TaskMessage
from reservations.models import Deletion, Dependency, LogChunk, Notice, Output, Task, Upload, User
from reservations.services.base import events, locks, permissions
from reservations.services.base.errors import Conflict, contained
from reservations.services.files import uploads
from reservations.services.states import task_states


def delete_files(actor: User, seen: Task) -> Task:
    """Hosts have none by then: they delete an attempt's folder as soon as the server has its results."""
    permissions.require_borrower(actor, seen)
    with locks.task(seen.pk) as task:
        if task.parent_id:
            raise Conflict("part_of_array", f"Its files go with those of its array, {task.parent_id}.")
        if not task.final:
            raise Conflict("not_final", "The task has not ended. Cancel it first.")
        if waiting := _awaited().filter(earlier__in=_family(task)).first():
            raise Conflict("files_in_use", f"Task {waiting.task_id} has not ended, and starts from its files.")
        uploads.discard(_delete(task, actor))
        return task


def expire(now: datetime) -> None:
    """Uploads that this leaves unused are tidied away later, since a new task may be about to use them."""
    awaited = _awaited()
    old = Task.objects.filter(parent=None, files_deleted_at=None, closed_at__lt=now - settings.KEEP_FILES)
    spare = old.exclude(dependants__in=awaited).exclude(parts__dependants__in=awaited)
    for task_id in spare.values_list("pk", flat=True):
        with contained(f"Task {task_id}"), locks.task(task_id) as task:
            _delete(task, None)


def _awaited() -> QuerySet[Dependency]:
    return Dependency.objects.filter(task__closed_at=None).exclude(path="")


def _family(task: Task) -> QuerySet[Task]:
    return Task.objects.filter(Q(pk=task.pk) | Q(parent=task))


def _delete(task: Task, actor: User | None) -> QuerySet[Upload]:
    """Return the uploads that it had."""
    family, had = _family(task), list(task.inputs.values_list("upload", flat=True))
    if task.files_deleted_at is None:
        for archive in set(Output.objects.filter(task__in=family).values_list("archive", flat=True)):
            uploads.delete_on_commit(archive)
        for model in (Output, Deletion, LogChunk, Notice):  # a notice quotes the log
            model.objects.filter(task__in=family).delete()
        task.inputs.all().delete()
        task.files_deleted_at, task.output_bytes, task.program.sealed_secrets = timezone.now(), 0, ""
        task.parts.update(files_deleted_at=task.files_deleted_at, output_bytes=0)
        events.record(task, "files_deleted", TaskMessage.FILES_DELETED(), actor)
        task.program.save()
        task_states.save(task)
    return Upload.objects.filter(pk__in=had)
