"""Sending a folder as a manifest, with only the contents that the server lacks."""

import hashlib
import os
from collections.abc import Collection, Sequence

from gputide.client import _sent_folders
from gputide.client._api import Api, Json
from gputide.client._folder import Selection
from gputide.client._memory import Memory
from gputide.client._progress import OnProgress, Progress, Retries
from gputide.core import manifests
from gputide.core.bundles import Source
from gputide.core.errors import GputideError, InputError
from gputide.core.http import Rejected, Unreachable
from gputide.core.manifests import Entry

_TRIES_WITH_CHANGING_FILES = 3


def send(api: Api, selection: Selection, on_progress: OnProgress) -> None:
    """Send the selected files, and record in the selection what they were sent as."""
    changed_names: set[str] = set()
    for _ in range(_TRIES_WITH_CHANGING_FILES):
        files = _hash_files(selection, changed_names, on_progress)
        pages = manifests.split_into_pages(files + _folders_and_links(selection))
        page_by_hash = {hashlib.sha256(page).hexdigest(): page for page in pages}
        exchange = _Exchange(api, selection, page_by_hash, files, on_progress)
        changed_hashes = exchange.run()
        if not changed_hashes:
            _sent_folders.save_pages(page_by_hash)
            selection.upload_id = exchange.upload_id
            selection.page_hashes = list(page_by_hash)
            return
        changed_names |= {file.path for file in files if file.sha256 in changed_hashes}
    raise InputError(f"{min(changed_names)} keeps changing while it is being sent. Name it in .gputideignore.")


def _hash_files(selection: Selection, changed_names: Collection[str], on_progress: OnProgress) -> list[Entry]:
    """Read only the files that have changed since they were last read."""
    memory = selection.memory or Memory.load(selection.root)
    selection.memory = None  # It is large, and is not needed while the files are sent.
    entries = []
    unread = []
    for file in selection.files:
        sha256 = memory.recall(file.name, file.version)
        if sha256 and file.name not in changed_names:
            entries.append(Entry(file.name, "file", sha256, file.size_bytes, file.mode))
        else:
            unread.append(file)
    progress = Progress(on_progress, "Reading", sum(file.size_bytes for file in unread))
    for file in unread:
        try:
            sha256, size_bytes = memory.read(file.name)
        except OSError as error:
            raise InputError(f"{file.name} cannot be read: {error.strerror}.") from None
        entries.append(Entry(file.name, "file", sha256, size_bytes, file.mode))
        progress.add(file.size_bytes)
    if len(memory.files) > 2 * len(entries):  # Many files have been deleted since it was last tidied.
        memory.forget_all_but(entry.path for entry in entries)
    memory.save()
    return entries


def _folders_and_links(selection: Selection) -> list[Entry]:
    """No entry has a time, so that an unchanged folder gives the same manifest again."""
    entries = [Entry(name.removesuffix("/"), "folder") for name in selection.names if name.endswith("/")]
    for name in selection.link_names:
        link = selection.root / name
        entries.append(Entry(name, "link", target=os.path.relpath(link.resolve(), link.parent.resolve())))
    return entries


class _Exchange:
    """Offers a manifest, and sends what is missing, until nothing is."""

    def __init__(
        self,
        api: Api,
        selection: Selection,
        page_by_hash: dict[str, bytes],
        files: Sequence[Entry],
        on_progress: OnProgress,
    ) -> None:
        self._api = api
        self._root = selection.root
        self._page_by_hash = page_by_hash
        self._files = files
        self._on_progress = on_progress
        self._retries = Retries()
        self.upload_id = ""

    def run(self) -> set[str]:
        """Return the hashes of any files that have changed meanwhile. The upload is whole if there are none."""
        while True:
            try:
                missing_hashes = self._offer()
                if not missing_hashes:
                    return set()
                if changed_hashes := self._send(missing_hashes):
                    return changed_hashes
            except Unreachable as error:
                has_ever_answered = self.upload_id or error.code
                if not has_ever_answered:
                    raise
                self._retries.wait_or_give_up(error)

    def _offer(self) -> list[str]:
        try:
            reply: Json = self._api.post("folders/", {"pages": list(self._page_by_hash)})
        except Rejected as error:
            if error.code == "not_found":
                raise GputideError("The server is older than this program. Ask its admin to upgrade it.") from None
            raise
        self.upload_id = reply["id"]
        return list(reply["missing"])

    def _send(self, hashes: Collection[str]) -> set[str]:
        unsent = set(hashes)
        sources = [Source(sha256, len(page), page) for sha256, page in self._page_by_hash.items() if sha256 in unsent]
        for file in self._files:
            if file.sha256 in unsent:
                unsent.remove(file.sha256)
                sources.append(Source(file.sha256, file.size_bytes, f"{self._root}/{file.path}"))
        progress = Progress(self._on_progress, "Sending", sum(source.size_bytes for source in sources))

        def note_progress(size_bytes: int) -> None:
            self._retries.note_success()
            progress.add(size_bytes)

        sender = self._api._content_sender(note_progress)
        sender.send(sources)
        return sender.changed_hashes
