"""The manifest of what a task has changed, with the files that its contents are in."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gputide.agent.supervisor import layouts
from gputide.core import hashes, manifests
from gputide.core.bundles import Source
from gputide.core.errors import InputError, shown
from gputide.core.layout import Layout
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.manifests import Entry
from gputide.core.paths import clean_path
from gputide.core.units import describe_bytes

_MAX_NOTES = 20


@dataclass
class Results:
    folder: Path
    """Where the files are, except for those in `other_paths`."""
    entries: list[Entry] = field(default_factory=list)
    all_notes: list[str] = field(default_factory=list)
    unreturned_names: list[str] = field(default_factory=list)
    """The names of changed files that could not be added."""
    torn_folders: list[str] = field(default_factory=list)
    """The checkpoint folders that are held back, since they are not whole."""
    other_paths: dict[str, str] = field(default_factory=dict)
    content_bytes: int = 0

    @property
    def notes(self) -> list[str]:
        """The first few notes, and a count of the rest."""
        notes = self.all_notes[:_MAX_NOTES]
        omitted_count = len(self.all_notes) - _MAX_NOTES
        if omitted_count > 0:
            notes.append(f"{omitted_count:,} more files were not returned.")
        return notes

    def add(self, name: str, path: Path, *, is_open: bool = False) -> None:
        """Add a file. `path` must be a regular file that nothing changes any more."""
        info = path.stat()
        if len(self.entries) >= MAX_FILES or self.content_bytes + info.st_size > MAX_FOLDER_BYTES:
            raise InputError(f"results are limited to {MAX_FILES:,} files and {describe_bytes(MAX_FOLDER_BYTES)}")
        with path.open("rb") as file:
            sha256 = hashes.sha256(file)
        entry = Entry(
            clean_path(name),
            sha256=sha256,
            size_bytes=info.st_size,
            mode=info.st_mode & manifests.PERMISSION_BITS,
            modified_at=manifests.storable_time(info.st_mtime),
            is_open=is_open,
        )
        self.entries.append(entry)
        if path != self.folder / name:
            self.other_paths[entry.path] = str(path)
        self.content_bytes += info.st_size

    def add_layout(self, layout: Layout) -> None:
        """Call this last, since the links replace any copies that are among the files."""
        self.entries += manifests.entries_of_layout(layouts.without(layout, self.torn_folders))

    def note_unreturned(self, name: str, cause: object) -> None:
        self.all_notes.append(f"{shown(name)} was not returned: {cause}.")
        self.unreturned_names.append(name)

    def path_of(self, file: Entry) -> str:
        return self.other_paths.get(file.path) or f"{self.folder}/{file.path}"

    def sources(self, wanted_hashes: Iterable[str]) -> Iterator[Source]:
        unsent_hashes = set(wanted_hashes)
        for entry in self.entries:
            if entry.sha256 in unsent_hashes:
                unsent_hashes.remove(entry.sha256)
                yield Source(entry.sha256, entry.size_bytes, self.path_of(entry))

    def leave_out(self, unreadable_hashes: Collection[str]) -> None:
        """The deletions are left out too, since one of these files may have taken a deleted one's place."""
        for entry in self.entries:
            if entry.sha256 in unreadable_hashes:
                self.note_unreturned(entry.path, "it changed, or could no longer be read")
        self.entries = [
            entry for entry in self.entries if entry.sha256 not in unreadable_hashes and entry.kind != "deleted"
        ]
