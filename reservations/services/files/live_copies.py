"""Copies of a running task's files, which its host makes only when someone asks.

A live copy is no result. It may have files that are still being written, so no later attempt is ever given it.
"""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from gputide.core import manifests, protocol
from gputide.core.manifests import Entry
from reservations.models import Content, LiveCopy, Reservation, State, Task
from reservations.services.base import disk_reserve, locks, wakeups
from reservations.services.base.errors import Conflict, Throttled, logged_on_failure
from reservations.services.files import host_contents, output_merging, outputs, results

_MAX_WAITING_COPIES = 8
_IN_USE_FOR = timedelta(minutes=10)
_REST_AFTER_FAILURE = timedelta(seconds=30)
_KEEP_UNUSED_FOR = timedelta(hours=1)


def find_obstacle(task: Task) -> str:
    """Say why a task's files cannot be fetched from its host now, or return an empty string if they can."""
    reservation = task.reservation
    if task.state != State.RUNNING or task.is_hold or task.array_size or reservation is None:
        return "The task is not running."
    if not reservation.host.takes_manifests:
        return f"The agent on {reservation.host.name} is too old to send a running task's files."
    if not reservation.host.online:
        return f"{reservation.host.name} is offline."
    return ""


def ask(unlocked_task: Task, paths: list[str] | None) -> LiveCopy:
    """Ask the host for a copy of some or all files. The callers have got the task from `access`."""
    with locks.task(unlocked_task.pk) as task:
        if obstacle := find_obstacle(task):
            raise Conflict("no_live_copy", obstacle)
        if shortage := disk_reserve.find_shortage():
            raise Conflict("server_disk_full", shortage)
        waiting = list(_of_this_attempt(task).filter(taken_at=None, problem=""))
        for copy in waiting:
            if copy.paths == paths:
                return copy
        if len(waiting) >= _MAX_WAITING_COPIES:
            raise Throttled("too_many_copies", "The host is still making earlier copies. Try again shortly.")
        assert task.reservation
        wakeups.host_changed(task.reservation.host, only_bookings=True)
        return task.live_copies.create(attempt=task.attempt, paths=paths)


def find(task: Task, copy_id: str) -> LiveCopy | None:
    """Return a copy, which then counts as being in use."""
    same_copy = task.live_copies.filter(pk=copy_id)
    same_copy.update(used_at=timezone.now())
    return same_copy.first()


def list_taken(task: Task) -> QuerySet[LiveCopy]:
    """Return the copies that the host has made in this attempt, newest first."""
    return _of_this_attempt(task).exclude(taken_at=None).order_by("-taken_at").defer("manifest")


def find_recent_failure(task: Task, paths: list[str] | None) -> str:
    """Say why the host has just failed to send these files, if it has."""
    failed = _of_this_attempt(task).exclude(problem="").filter(used_at__gt=timezone.now() - _REST_AFTER_FAILURE)
    return next((copy.problem for copy in failed.defer("manifest") if copy.paths == paths), "")


def find_problem(copy: LiveCopy, task: Task) -> str:
    """Say why a copy will not come, or return an empty string if it has come or still may."""
    if copy.taken_at:
        return ""
    if copy.attempt != task.attempt:
        return "The task has started again."
    return copy.problem or find_obstacle(task)


def entries_of(copy: LiveCopy) -> list[Entry]:
    """Return the copy's manifest. A file whose content was not wanted has no hash."""
    return manifests.decode(bytes(copy.manifest))


def fetched_files(copy: LiveCopy) -> list[Entry]:
    return [entry for entry in entries_of(copy) if entry.is_file and entry.sha256]


def select_contents(task: Task, copy: LiveCopy, hashes: Sequence[str]) -> QuerySet[Content]:
    is_in_copy = Exists(copy.kept_contents.filter(task=task, content=OuterRef("pk")))
    return Content.objects.filter(is_in_copy, user=task.user_id, sha256__in=hashes)


def orders_by_task(reservations: Sequence[Reservation]) -> dict[str, list[protocol.LiveCopyOrder]]:
    attempt_by_task = {one.task_id: one.attempt for one in reservations if one.stage == Reservation.Stage.GRANTED}
    orders: dict[str, list[protocol.LiveCopyOrder]] = {}
    for copy in LiveCopy.objects.filter(task__in=attempt_by_task, taken_at=None, problem="").order_by("created_at"):
        if copy.attempt == attempt_by_task[copy.task_id]:
            orders.setdefault(copy.task_id, []).append(protocol.LiveCopyOrder(copy.pk, copy.paths))
    return orders


def offer(task: Task, copy_id: str, changes: Sequence[Entry]) -> protocol.ResultReply:
    """Take a host's answer, which has the changes since the task's outputs. The exchange is that of a result."""
    copy = task.live_copies.filter(pk=copy_id, taken_at=None, problem="").first()
    if copy is None:
        return protocol.ResultReply()
    output_merging.finish(task)
    sent_files = [entry for entry in changes if entry.is_file and entry.sha256]
    shortfall = results.find_shortfall(task, sent_files, replaced_paths=())
    if shortfall.missing_hashes:
        return protocol.ResultReply(missing=shortfall.missing_hashes)

    entries = _apply_to_outputs(task, changes, left_out_paths={file.path for file in shortfall.left_out})
    if copy.paths is not None:
        entries = _wanted_and_newest_files(entries, copy.paths)
    if gone_hashes := host_contents.keep(task, {entry.sha256 for entry in entries if entry.sha256}, copy):
        return protocol.ResultReply(missing=gone_hashes)
    _record_answer(task, copy.pk, manifest=manifests.encode(entries), notes=shortfall.notes, taken_at=timezone.now())
    host_contents.end_transfer(task)
    _delete_replaced(task, copy)
    return protocol.ResultReply()


def _of_this_attempt(task: Task) -> QuerySet[LiveCopy]:
    return task.live_copies.filter(attempt=task.attempt)


def _apply_to_outputs(task: Task, changes: Sequence[Entry], left_out_paths: set[str]) -> list[Entry]:
    changed_paths = {entry.path for entry in changes if entry.kind in ("file", "deleted")}
    unchanged_files = [file for file in outputs.file_entries(task) if file.path not in changed_paths]
    arrived = [entry for entry in changes if entry.kind != "deleted" and entry.path not in left_out_paths]
    return unchanged_files + arrived


def _wanted_and_newest_files(entries: Sequence[Entry], wanted_paths: Sequence[str]) -> list[Entry]:
    files = [entry for entry in entries if entry.is_file]
    files.sort(key=lambda file: (file.path in wanted_paths, file.modified_at), reverse=True)
    return files[: protocol.MAX_LISTED_LIVE_FILES]


def record_failure(task: Task, copy_id: str, cause: str) -> None:
    _record_answer(task, copy_id, problem=f"Its host could not send them. {cause}")


def _record_answer(task: Task, copy_id: str, **answer: object) -> None:
    """The host's orders change too, since it need no longer make this copy."""
    with locks.task(task.pk) as locked_task:
        task.live_copies.filter(pk=copy_id, taken_at=None).update(used_at=timezone.now(), **answer)
        wakeups.wake_waiters(task.channel)
        if locked_task.reservation:
            wakeups.host_changed(locked_task.reservation.host, only_bookings=True)


def _delete_replaced(task: Task, new_copy: LiveCopy) -> None:
    """Delete the earlier copies of the same files. The last of them stays for as long as someone is reading it."""
    earlier_copies = task.live_copies.exclude(taken_at=None).exclude(pk=new_copy.pk).defer("manifest")
    replaced = [copy for copy in earlier_copies.order_by("-used_at") if copy.paths == new_copy.paths]
    if replaced and replaced[0].used_at > timezone.now() - _IN_USE_FOR:
        del replaced[0]
    for copy in replaced:
        _delete(task, copy)


def delete_all(tasks: QuerySet[Task]) -> None:
    for copy in LiveCopy.objects.filter(task__in=tasks).select_related("task").defer("manifest"):
        _delete(copy.task, copy)


def delete_unused() -> None:
    unused = LiveCopy.objects.filter(used_at__lt=timezone.now() - _KEEP_UNUSED_FOR)
    for copy in unused.select_related("task").defer("manifest"):
        with logged_on_failure(f"Live copy {copy.pk}"):
            _delete(copy.task, copy)


def _delete(task: Task, copy: LiveCopy) -> None:
    host_contents.let_go(task.user_id, copy.kept_contents.all())
    copy.delete()
