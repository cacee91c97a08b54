"""Folders that users send. The sender offers a manifest, is told which contents are missing, and sends only those."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from gputide.core import bundles, manifests
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.manifests import Entry
from gputide.core.units import describe_bytes
from reservations.models import Mention, Upload, User, WholePage
from reservations.services.base import bulk_writes, locks
from reservations.services.base.errors import Invalid, Unavailable
from reservations.services.store import contents
from reservations.services.store.contents import Stored
from reservations.services.store.readers import Reader

_MAX_MISSING_AT_ONCE = 25_000


class Offer(NamedTuple):
    upload: Upload
    missing_hashes: list[str]
    """Pages, or else some of the files, that are still to be sent. The upload can be used once there are none."""


class _Check(NamedTuple):
    entry_count: int
    size_bytes: int
    missing_sizes: dict[str, int]
    """The size of each missing content, by its hash."""


def offer(user: User, page_hashes: Sequence[str]) -> Offer:
    """Record a folder's manifest. Whatever the server has of it is kept from now on, for as long as the upload."""
    upload, index_id = _begin(user, page_hashes)
    pages = _mention(user, index_id, page_hashes)
    if missing_pages := [page_hash for page_hash in page_hashes if page_hash not in pages]:
        return Offer(upload, missing_pages)
    try:
        check = _check_pages(user, [(page_hash, pages[page_hash]) for page_hash in page_hashes])
    except InputError as error:
        raise Invalid("pages", str(error)) from None
    if check.missing_sizes:
        _check_room(user, check.missing_sizes)
    else:
        upload.received_bytes = upload.size_bytes
        upload.unpacked_bytes = check.size_bytes
        upload.entry_count = check.entry_count
        upload.save(update_fields=["received_bytes", "unpacked_bytes", "entry_count"])
    return Offer(upload, list(islice(check.missing_sizes, _MAX_MISSING_AT_ONCE)))


def store_manifest(user: User, entries: Iterable[Entry]) -> Upload:
    """Make a folder from contents that the user has already."""
    page_by_hash = {hashlib.sha256(page).hexdigest(): page for page in manifests.split_into_pages(entries)}
    page_sizes = [(page_hash, len(page)) for page_hash, page in page_by_hash.items()]
    for group in bundles.in_groups(page_sizes, max_bytes=bundles.MAX_REQUEST_BYTES):
        contents.store_small(user.pk, {page_hash: page_by_hash[page_hash] for page_hash in group})
    folder = offer(user, list(page_by_hash))
    if folder.missing_hashes:
        raise Invalid("task", "Some of its files have been deleted, or the server has lost them.")
    return folder.upload


def read_pages(reader: Reader, upload: Upload) -> Iterator[list[Entry]]:
    """Yield the entries of a whole folder, one page at a time."""
    for page_hash in manifests.decode_index(reader.read_whole(upload.sha256)):
        yield manifests.decode(reader.read_whole(page_hash))


def _begin(user: User, page_hashes: Sequence[str]) -> tuple[Upload, int]:
    """Return the folder's upload, and the id of its index among the contents."""
    index = manifests.encode_index(page_hashes)
    index_hash = hashlib.sha256(index).hexdigest()
    contents.store_small(user.pk, {index_hash: index})
    with locks.store(user.pk):
        stored_index = user.contents.filter(sha256=index_hash).first()
        if stored_index is None:
            raise Unavailable("file_replaced", "The same folder has just been deleted. Try again.")
        # Renewing the upload's date keeps the cleanup from deleting it as old and unused.
        renewed = {"created_at": timezone.now()}
        new = {"content": stored_index, "size_bytes": len(index), "received_bytes": 0}
        upload, _ = user.uploads.update_or_create(
            sha256=index_hash, is_folder=True, defaults=renewed, create_defaults=new
        )
    return upload, stored_index.pk


def _mention(user: User, manifest_id: int, hashes: Iterable[str]) -> dict[str, Stored]:
    """Record that an index or a page names these contents, and return those that the user has."""
    with locks.store_briefly(user.pk):
        found = contents.find(contents.of_user(user.pk), hashes)
        mentioned_ids = set(Mention.objects.filter(manifest=manifest_id).values_list("content", flat=True))
        new_ids = {stored.id for stored in found.values()} - mentioned_ids
        bulk_writes.insert([Mention(manifest_id=manifest_id, content_id=content_id) for content_id in new_ids])
    return found


def _check_pages(user: User, pages: Sequence[tuple[str, Stored]]) -> _Check:
    whole_pages = WholePage.objects.in_bulk([page.id for _, page in pages])
    missing_sizes: dict[str, int] = {}
    entry_count = 0
    size_bytes = 0
    last_path = ""
    with Reader(user.pk) as reader:
        for page_hash, page in pages:
            summary = whole_pages.get(page.id)
            if summary is None:
                entries = _read_page(reader, page_hash, page)
                summary = _summarise(page, entries)
                missing_in_page = _find_missing(user, page, entries)
                if not missing_in_page:
                    WholePage.objects.bulk_create([summary], ignore_conflicts=True)
                missing_sizes |= missing_in_page
            _check_order([last_path, summary.first_path])
            last_path = summary.last_path
            entry_count += summary.entry_count
            size_bytes += summary.size_bytes
            _check_limits(entry_count, size_bytes)
    return _Check(entry_count, size_bytes, missing_sizes)


def _read_page(reader: Reader, page_hash: str, page: Stored) -> list[Entry]:
    if not 0 < page.size_bytes <= bundles.MAX_REQUEST_BYTES:
        raise InputError(f"A page has from 1 byte to {describe_bytes(bundles.MAX_REQUEST_BYTES)}.")
    entries = manifests.read(io.BytesIO(reader.read_whole(page_hash)))
    for entry in entries:
        if entry.kind == "deleted" or (entry.is_file and not entry.sha256):
            raise InputError(f"{shown(entry.path)} is neither a file with a hash, a folder nor a link.")
    _check_order([entry.path for entry in entries])
    return entries


def _summarise(page: Stored, entries: Sequence[Entry]) -> WholePage:
    size_bytes = sum(entry.size_bytes for entry in entries)
    _check_limits(len(entries), size_bytes)
    return WholePage(
        content_id=page.id,
        entry_count=len(entries),
        size_bytes=size_bytes,
        first_path=entries[0].path,
        last_path=entries[-1].path,
    )


def _find_missing(user: User, page: Stored, entries: Sequence[Entry]) -> dict[str, int]:
    files = [entry for entry in entries if entry.is_file]
    found = _mention(user, page.id, {file.sha256 for file in files})
    for file in files:
        if file.sha256 in found and found[file.sha256].size_bytes != file.size_bytes:
            raise InputError(f"{shown(file.path)} has another size than the content with its hash.")
    return {file.sha256: file.size_bytes for file in files if file.sha256 not in found}


def _check_order(paths: Sequence[str]) -> None:
    for earlier, later in pairwise(paths):
        if later <= earlier:
            raise InputError(f"{shown(later)} comes twice, or the entries are not sorted by their paths.")


def _check_limits(entry_count: int, size_bytes: int) -> None:
    if entry_count > MAX_FILES:
        raise InputError(f"A folder may have at most {MAX_FILES:,} files and folders.")
    if size_bytes > MAX_FOLDER_BYTES:
        raise InputError(f"A folder may have at most {describe_bytes(MAX_FOLDER_BYTES)}.")


@transaction.atomic
def _check_room(user: User, missing_sizes: dict[str, int]) -> None:
    """The large contents that have begun to arrive have their room already."""
    contents.check_size(max(missing_sizes.values()))
    begun_sizes = user.partial_contents.filter(task=None).values_list("sha256", "size_bytes")
    begun_bytes = sum(size_bytes for sha256, size_bytes in begun_sizes if sha256 in missing_sizes)
    contents.check_room(user, max(0, sum(missing_sizes.values()) - begun_bytes))
