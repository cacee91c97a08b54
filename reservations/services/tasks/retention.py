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
    UnmergedArchive,
    Upload,
    User,
)
from reservations.services.base import events, locks, permissions
from reservations.services.base.errors import Conflict, logged_on_failure, skipped_on_failure
from reservations.services.files import uploads
from reservations.services.states import task_states

_ROWS_AT_ONCE = 500


def delete_files(actor: User, unlocked_task: Task) -> Task:
    """Delete the files of a task that has ended.

    Hosts have no copy by then, because they delete an attempt's folder as soon as the server has its results.
    """
    permissions.require_borrower(actor, unlocked_task)
    with locks.task(unlocked_task.pk) as task:
        if task.parent_id:
            raise Conflict("part_of_array", f"Its files go with those of its array, {task.parent_id}.")
        if not task.final:
            raise Conflict("not_final", "The task has not ended. Cancel it first.")
        if dependency := _dependencies_that_need_files().filter(earlier__in=_task_and_parts(task)).first():
            raise Conflict("files_in_use", f"Task {dependency.task_id} has not ended, and starts from its files.")
        former_uploads = _delete_files(task, actor)
        uploads.discard(former_uploads)
    _delete_outputs(task.pk)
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
            _delete_outputs(task_id)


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
        _delete_logs_and_unmerged_archives(_task_and_parts(task))
        task.inputs.all().delete()
        task.files_deleted_at = timezone.now()
        task.output_bytes = 0
        task.program.sealed_secrets = ""
        task.parts.update(files_deleted_at=task.files_deleted_at, output_bytes=0)
        events.record(task, "files_deleted", TaskMessage.FILES_DELETED(), actor)
        task.program.save()
        task_states.save(task)
    return Upload.objects.filter(pk__in=upload_ids)


def _delete_logs_and_unmerged_archives(tasks: QuerySet[Task]) -> None:
    for archive in UnmergedArchive.objects.filter(task__in=tasks):
        for name in (archive.name, *archive.earlier_names):
            uploads.delete_on_commit(name)
    # Notices go too, because they quote the log.
    for model in (UnmergedArchive, OutputLayout, LogChunk, Notice):
        model.objects.filter(task__in=tasks).delete()


def _delete_outputs(task_id: str) -> None:
    """Delete the outputs of a task and of its parts. The archives go first, since only the rows know their names."""
    tasks = Task.objects.filter(Q(pk=task_id) | Q(parent=task_id))
    for archive in Output.objects.filter(task__in=tasks).values_list("archive", flat=True).distinct():
        uploads.delete_on_commit(archive)
    for model in (Output, Deletion):
        row_ids = list(model.objects.filter(task__in=tasks).values_list("pk", flat=True))
        for first in range(0, len(row_ids), _ROWS_AT_ONCE):
            with locks.brief_transaction():
                model.objects.filter(pk__in=row_ids[first : first + _ROWS_AT_ONCE]).delete()
