"""Receiving what a task has changed in its folder, as a snapshot or at its end.

The host offers a manifest of the changes, sends the contents that are missing, and offers it again. A file of an
earlier attempt stays, unless the new changes replace or delete it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from django.utils import timezone
from msgspec.structs import replace

from gputide.core import manifests
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.manifests import Entry
from gputide.core.paths import clean_path
from gputide.core.protocol import IfShort, ResultReply
from gputide.core.units import describe_bytes
from reservations.messages import TaskMessage
from reservations.models import Reservation, Task
from reservations.services.base import events, locks
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.files import host_access, host_contents, output_merging, outputs, result_room
from reservations.services.store import contents

_SET_ASIDE_NOTE = (
    f"the files that did fit are in {manifests.HALF_WRITTEN}/, so that it goes on from those that were last saved whole"
)


class Shortfall(NamedTuple):
    """What the server lacks of some files."""

    missing_hashes: list[str]
    """The contents that it has room for."""
    left_out: list[Entry]
    """The files that it has no room for."""
    notes: list[str]


def offer(host_id: str, token: str, task: Task, entries: Sequence[Entry], if_short: IfShort) -> ResultReply:
    """Answer a host's manifest of changes. `task` is that of the attempt."""
    output_merging.finish(task)
    files = [entry for entry in entries if entry.is_file]
    changed_paths = [entry.path for entry in entries]
    shortfall = find_shortfall(task, files, replaced_paths=changed_paths)
    if shortfall.left_out and task.kept_contents.exists():
        # Only contents that the host has really sent may be kept for it.
        unknown_hashes = {file.sha256 for file in _unknown_files(task, files)}
        host_contents.let_go_of_others(task, [file for file in files if file.sha256 not in unknown_hashes])
        shortfall = find_shortfall(task, files, replaced_paths=changed_paths)
    if shortfall.left_out and if_short == "refuse":
        _give_up_snapshot(task, cause=shortfall.notes[0])
        raise Conflict("no_room", shortfall.notes[0])
    if shortfall.missing_hashes:
        return ResultReply(missing=shortfall.missing_hashes)

    notes = shortfall.notes
    if shortfall.left_out:
        entries = what_fits(task, entries, {file.path for file in shortfall.left_out}, if_short)
        if if_short == "set_aside":
            notes.append(_SET_ASIDE_NOTE)
    if gone_hashes := host_contents.keep(task, [entry.sha256 for entry in entries if entry.is_file]):
        return ResultReply(missing=gone_hashes)
    accept(host_id, token, entries)
    return ResultReply(notes=notes)


def _give_up_snapshot(task: Task, cause: str) -> None:
    """The task's history says so only the first time."""
    host_contents.end_transfer(task)
    if not task.events.filter(kind="not_saved").exists():
        events.record(task, "not_saved", TaskMessage.SNAPSHOT_HAS_NO_ROOM(cause=cause))


def find_shortfall(task: Task, files: Sequence[Entry], *, replaced_paths: Iterable[str]) -> Shortfall:
    result_bytes = sum(file.size_bytes for file in files)
    if len(files) > MAX_FILES or result_bytes > MAX_FOLDER_BYTES:
        raise Invalid("outputs", f"Results have at most {MAX_FILES:,} files and {describe_bytes(MAX_FOLDER_BYTES)}.")
    host_contents.discard_other_partials(task, files)
    size_by_hash = {file.sha256: file.size_bytes for file in _unknown_files(task, files)}
    missing_bytes = sum(size_by_hash.values())
    room = result_room.measure(
        task, missing_bytes=missing_bytes, result_bytes=result_bytes, replaced_paths=replaced_paths
    )
    missing_hashes = room.choose(size_by_hash)
    if len(missing_hashes) == len(size_by_hash):
        return Shortfall(missing_hashes, left_out=[], notes=[])
    refused_hashes = size_by_hash.keys() - missing_hashes
    left_out = [file for file in files if file.sha256 in refused_hashes]
    return Shortfall(missing_hashes, left_out, room.explain(left_out))


def _unknown_files(task: Task, files: Sequence[Entry]) -> Iterator[Entry]:
    """Yield the files whose contents the host has to send."""
    for batch in contents.in_batches(files):
        known = host_access.find_known(task, {file.sha256 for file in batch})
        for file in batch:
            stored = known.get(file.sha256)
            if not file.sha256 or (stored and stored.size_bytes != file.size_bytes):
                raise Invalid("outputs", f"{shown(file.path)} has no hash, or another size than its content.")
            if stored is None:
                yield file


def what_fits(task: Task, entries: Sequence[Entry], left_out_paths: Collection[str], if_short: IfShort) -> list[Entry]:
    """Return the changes to make if some files had no room. None is a deletion, since its successor may be missing."""
    kept = [entry for entry in entries if entry.kind != "deleted" and entry.path not in left_out_paths]
    if if_short == "keep":
        return kept
    set_aside = [_set_aside(entry) for entry in kept if entry.is_file]
    return [file for file in set_aside if file] + outputs.layout_entries(task)


def _set_aside(file: Entry) -> Entry | None:
    """Return None for a name that would become too long."""
    if file.is_half_written:
        return file
    try:
        return replace(file, path=clean_path(f"{manifests.HALF_WRITTEN}/{file.path}"))
    except InputError:
        return None


def accept(host_id: str, token: str, entries: Sequence[Entry]) -> None:
    """Make changes to an attempt's outputs. Their contents must have been kept."""
    now = timezone.now()
    with locks.attempt(host_id, token) as reservation:
        task = reservation.task
        output_merging.queue(task, entries)
        if task.timing.resumable:
            _record_progress(reservation, entries, now)
    output_merging.finish(task)
    host_contents.end_transfer(task)


def _record_progress(reservation: Reservation, entries: Sequence[Entry], now: datetime) -> None:
    reservation.saved_seconds = max(1, round(reservation.ran_seconds(now)))
    has_saved_a_file = any(entry.is_file and not entry.is_half_written for entry in entries)
    if has_saved_a_file or reservation.task.program.network:  # A task with a network may keep its state elsewhere.
        reservation.has_progressed = True
    reservation.save()
