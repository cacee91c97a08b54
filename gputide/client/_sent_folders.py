"""A local record of the files that a task was sent with, and of those that were fetched from it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
from platformdirs import user_state_path

from gputide.core import manifests
from gputide.core.http import path_segment


@dataclass
class SentFolder:
    """Failing to save or to read a record is harmless: without it, a download never replaces a local file."""

    folder: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that has been fetched into `folder`."""
    pages: list[str] = field(default_factory=list)
    """The pages of the manifest that was sent. Tasks share those that are the same."""
    hashes_elsewhere: dict[str, dict[str, str]] = field(default_factory=dict)
    """The same as `hashes`, for each other folder that files have been fetched into."""

    @classmethod
    def load(cls, task_id: str) -> Self:
        try:
            return msgspec.json.decode(_record_path(task_id).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def save(self, task_id: str) -> None:
        with suppress(UnicodeError):  # A folder's path need not be text.
            _write(_record_path(task_id), msgspec.json.encode(self))

    def fetched_into(self, folder: Path) -> dict[str, str]:
        """Return the record of one folder, to be read and changed."""
        return self.hashes if str(folder) == self.folder else self.hashes_elsewhere.setdefault(str(folder), {})

    def may_replace(self, folder: Path, name: str, local_hash: str | None) -> bool:
        """Whether a local file is still as it was last fetched, or else as it was sent."""
        return local_hash == (self.fetched_into(folder).get(name) or self._sent_hashes.get(name))

    @cached_property
    def _sent_hashes(self) -> dict[str, str]:
        sent_hashes: dict[str, str] = {}
        for page_hash in self.pages:
            with suppress(OSError, msgspec.DecodeError):
                entries = manifests.decode(_page_path(page_hash).read_bytes())
                sent_hashes |= {entry.path: entry.sha256 for entry in entries}
        return sent_hashes


def save_pages(page_by_hash: Mapping[str, bytes]) -> None:
    for page_hash, page in page_by_hash.items():
        if not _page_path(page_hash).exists():
            _write(_page_path(page_hash), page)


def _write(path: Path, data: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(data)


def _record_path(task_id: str) -> Path:
    return user_state_path("gputide") / "sent" / f"{path_segment(task_id)}.json"


def _page_path(page_hash: str) -> Path:
    return user_state_path("gputide") / "pages" / path_segment(page_hash)
