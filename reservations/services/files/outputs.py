"""Reading the files that have come back from tasks, as manifests and as archives."""

import stat
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import PurePosixPath

from msgspec.structs import replace
from stream_zip import ZIP_AUTO, MemberFile, stream_zip

from gputide.core import manifests
from gputide.core.layout import Layout, destination
from gputide.core.manifests import Entry
from reservations.models import Dependency, OutputLayout, Task
from reservations.services.base.errors import Unavailable
from reservations.services.files import output_merging, tars
from reservations.services.store import contents
from reservations.services.store.readers import ByteRange, Download, Reader


def file_entries(task: Task) -> Iterator[Entry]:
    columns = ("path", "sha256", "size_bytes", "mode", "executable", "modified_at")
    rows = task.outputs.order_by("path").values_list(*columns)
    for path, sha256, size_bytes, mode, executable, time in rows.iterator():
        permissions = mode or manifests.usual_mode(executable=executable)
        yield Entry(path, sha256=sha256, size_bytes=size_bytes, mode=permissions, modified_at=time)


def layout_entries(task: Task) -> list[Entry]:
    stored = OutputLayout.objects.filter(task=task).first()
    return manifests.entries_of_layout(Layout(stored.folders, stored.links, stored.torn_folders)) if stored else []


def manifest(task: Task) -> Iterator[Entry]:
    """Yield a task's files, and then its folders and links. A link to a file is also among the files, as a copy."""
    yield from file_entries(task)
    yield from layout_entries(task)


def whole_files_and_layout(task: Task) -> list[Entry]:
    """Return the same without the files that were half written at a stop."""
    output_merging.finish(task)
    return [entry for entry in manifest(task) if not entry.is_half_written]


def saved_changes(task: Task) -> list[Entry]:
    """Return what a resumable task's earlier attempts have changed in its folder."""
    entries = whole_files_and_layout(task)
    return [Entry(path, "deleted") for path in task.deletions.values_list("path", flat=True)] + entries


def handed_down_changes(task: Task) -> list[Entry]:
    """Return the outputs of the tasks that a task comes after. Of two entries with one name, the later wins."""
    entries = []
    for dependency in task.origin.dependencies.exclude(path=""):
        earlier_entries = whole_files_and_layout(dependency.earlier)
        if dependency.on == Dependency.On.FINAL:  # This is how a task resumes from another.
            earlier_entries = _without_torn_folders(earlier_entries)
        for entry in earlier_entries:
            entries.append(replace(entry, path=str(PurePosixPath(dependency.path, entry.path))))
    return entries


def _without_torn_folders(entries: Sequence[Entry]) -> list[Entry]:
    """The links that lead into them go too, with the copies that stand in for those links."""
    layout = manifests.layout_of(entries)
    prefixes = tuple(f"{name}/" for name in layout.torn_folders)
    link_names = {name for name, to in layout.links.items() if f"{destination(name, to)}/".startswith(prefixes)}
    return [entry for entry in entries if not f"{entry.path}/".startswith(prefixes) and entry.path not in link_names]


def as_tar(user_id: int, entries: Sequence[Entry]) -> Download:
    return Download(user_id, lambda reader: tars.write(reader, _locate(reader, entries)))


def as_zip(user_id: int, files: Sequence[Entry], modified_at: datetime) -> Download:
    """The ZIP is made as it is sent, so a large result needs neither memory nor disk."""

    def write_zip(reader: Reader) -> Iterator[bytes]:
        members = (_zip_member(reader, located, modified_at) for located in _locate(reader, files))
        return iter(stream_zip(members, extended_timestamps=False))

    return Download(user_id, write_zip)


def _zip_member(reader: Reader, located: tars.LocatedEntry, modified_at: datetime) -> MemberFile:
    file, ranges = located
    permissions = manifests.usual_mode(executable=bool(file.mode & stat.S_IXUSR))
    method = ZIP_AUTO(file.size_bytes, level=0)  # This compresses nothing, and uses ZIP64 where it is needed.
    return file.path, modified_at, stat.S_IFREG | permissions, method, reader.read(ranges)


def _locate(reader: Reader, entries: Sequence[Entry]) -> Iterator[tars.LocatedEntry]:
    """Look all contents up at once, since a running task's next snapshot may replace them while they are sent."""
    wanted_hashes = {entry.sha256 for entry in entries if entry.is_file}
    ranges_by_hash: dict[str, list[ByteRange]] = {}
    for batch in contents.in_batches(wanted_hashes):
        ranges_by_hash |= reader.locate_hashes(batch)
    if len(ranges_by_hash) < len(wanted_hashes):
        raise Unavailable("file_replaced", "The files have just been replaced or deleted. Try again.")
    return ((entry, ranges_by_hash.get(entry.sha256, [])) for entry in entries)
