"""Deleting a task's files, when its borrower asks or they expire. The task itself stays, for the records of use."""

from datetime import datetime

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from reservations.messages import TaskMessage
from reservations.models import (
    Deletion,
    Dependency,
    LogChunk,
    Notice,
    Output,
    OutputLayout,
    Task,
    UnmergedChanges,
    Upload,
    User,
)
from reservations.services.base import events, locks, permissions
from reservations.services.base.errors import Conflict, logged_on_failure, skipped_on_failure
from reservations.services.files import host_caches, host_contents, live_copies, uploads
from reservations.services.states import task_states
from reservations.services.store import collection, contents


def delete_files(actor: User, unlocked_task: Task) -> Task:
    """Delete the files of a task that has ended, and have hosts empty their caches of the user's contents."""
    permissions.require_borrower(actor, unlocked_task)
    with locks.task(unlocked_task.pk) as task:
        if task.parent_id:
            raise Conflict("part_of_array", f"Its files go with those of its array, {task.parent_id}.")
        if not task.final:
            raise Conflict("not_final", "The task has not ended. Cancel it first.")
        if dependency := _dependencies_that_need_files().filter(earlier__in=_task_and_parts(task)).first():
            raise Conflict("files_in_use", f"Task {dependency.task_id} has not ended, and starts from its files.")
        former_uploads = _delete_files(task, actor)
    host_caches.empty(task.user_id)
    uploads.discard(former_uploads)
    _delete_outputs(task)
    return task


def delete_expired_files(now: datetime) -> None:
    """Delete the files of tasks that ended long ago, unless a later task still needs them.

    The uploads that this leaves unused are deleted later, because a new task may be about to use them.
    """
    needing_files = _dependencies_that_need_files()
    expired = Task.objects.filter(parent=None, files_deleted_at=None, closed_at__lt=now - settings.KEEP_FILES)
    unneeded = expired.exclude(dependants__in=needing_files).exclude(parts__dependants__in=needing_files)
    for task_id in unneeded.values_list("pk", flat=True):
        with skipped_on_failure(f"Task {task_id}"), locks.task(task_id) as task:
            _delete_files(task, actor=None)

    # This also finds the outputs that a killed server has left behind.
    has_outputs = Exists(Output.objects.filter(task=OuterRef("pk")))
    has_deletions = Exists(Deletion.objects.filter(task=OuterRef("pk")))
    with_leftovers = Task.objects.filter(has_outputs | has_deletions, files_deleted_at__isnull=False)
    for task_id in set(with_leftovers.values_list(Coalesce("parent", "pk"), flat=True)):
        with logged_on_failure(f"Task {task_id}"):
            _delete_outputs(Task.objects.get(pk=task_id))


def _dependencies_that_need_files() -> QuerySet[Dependency]:
    return Dependency.objects.filter(task__closed_at=None).exclude(path="")


def _task_and_parts(task: Task) -> QuerySet[Task]:
    return Task.objects.filter(Q(pk=task.pk) | Q(parent=task))


def _delete_files(task: Task, actor: User | None) -> QuerySet[Upload]:
    """Delete a task's log, inputs and secrets, and return the uploads that were its inputs.

    Its outputs may be too many for one transaction, so the caller deletes those afterwards.
    """
    upload_ids = list(task.inputs.values_list("upload", flat=True))
    if task.files_deleted_at is None:
        # Notices go too, because they quote the log.
        for model in (UnmergedChanges, OutputLayout, LogChunk, Notice):
            model.objects.filter(task__in=_task_and_parts(task)).delete()
        task.inputs.all().delete()
        task.files_deleted_at = timezone.now()
        task.output_bytes = 0
        task.program.sealed_secrets = ""
        task.parts.update(files_deleted_at=task.files_deleted_at, output_bytes=0)
        events.record(task, "files_deleted", TaskMessage.FILES_DELETED(), actor)
        task.program.save()
        task_states.save(task)
    return Upload.objects.filter(pk__in=upload_ids)


def _delete_outputs(task: Task) -> None:
    """Delete the outputs of a task and of its parts, with the contents that nothing else uses."""
    tasks = _task_and_parts(task)
    live_copies.delete_all(tasks)
    host_contents.end_transfer(task)
    content_ids = set(Output.objects.filter(task__in=tasks).values_list("content", flat=True))
    for model in (Output, Deletion):
        for row_ids in contents.in_batches(model.objects.filter(task__in=tasks).values_list("pk", flat=True)):
            with locks.brief_transaction():
                model.objects.filter(pk__in=row_ids).delete()
    collection.release_on_commit(task.user_id, content_ids)
