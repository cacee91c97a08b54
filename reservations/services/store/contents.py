"""Adding contents to a user's store, and finding them there.

Users never share a content, so knowing a hash gives no access, and reveals nothing about what others have stored.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple, TypeVar

from django.conf import settings
from django.db.models import QuerySet

from gputide.core import bundles, streams
from gputide.core.units import describe_bytes
from reservations.models import Content, Extent, User
from reservations.services.base import bulk_writes, disk_reserve, locks
from reservations.services.base.errors import Conflict, Invalid, TooLarge
from reservations.services.quotas import storage
from reservations.services.store import collection, packs
from reservations.services.store.readers import ByteRange, size_of

T = TypeVar("T")

_ROWS_AT_ONCE = 1000


class Stored(NamedTuple):
    id: int
    size_bytes: int


class Bundle(NamedTuple):
    data_by_hash: dict[str, bytes]
    damaged_hashes: list[str]
    """The hashes that came with other bytes than theirs."""


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Yield lists that are short enough for one query."""
    all_items = list(items)
    for first in range(0, len(all_items), _ROWS_AT_ONCE):
        yield all_items[first : first + _ROWS_AT_ONCE]


def of_user(user_id: int) -> QuerySet[Content]:
    return Content.objects.filter(user=user_id, is_damaged=False)


def find(contents: QuerySet[Content], hashes: Iterable[str]) -> dict[str, Stored]:
    """Return those of the contents that have one of these hashes."""
    found: dict[str, Stored] = {}
    for batch in in_batches(hashes):
        rows = contents.filter(sha256__in=batch).values_list("sha256", "pk", "size_bytes")
        found |= {sha256: Stored(content_id, size_bytes) for sha256, content_id, size_bytes in rows}
    return found


def check_room(user: User, more_bytes: int) -> None:
    """Refuse new contents that the user's quotas or the server's disk have no room for. Call this in a transaction."""
    if not more_bytes:
        return
    storage.check(user, more_bytes)
    if shortage := disk_reserve.find_shortage(0 if settings.FILES_URL else more_bytes):
        raise Conflict("server_disk_full", f"That needs {describe_bytes(more_bytes)}. {shortage}")


def check_size(size_bytes: int) -> None:
    if size_bytes > settings.MAX_UPLOAD_BYTES:
        raise TooLarge("too_large", f"A file may have at most {describe_bytes(settings.MAX_UPLOAD_BYTES)}.")


def read_bundle(body: IO[bytes]) -> Bundle:
    bundle = Bundle({}, [])
    for count, (sha256, blocks) in enumerate(bundles.read(body), 1):
        if count > bundles.MAX_CONTENTS:
            raise Invalid("body", f"A bundle may have at most {bundles.MAX_CONTENTS} contents.")
        data = b"".join(blocks)
        if hashlib.sha256(data).hexdigest() == sha256:
            bundle.data_by_hash[sha256] = data
        else:
            bundle.damaged_hashes.append(sha256)
    return bundle


def select_new(user_id: int, data_by_hash: Mapping[str, bytes]) -> dict[str, bytes]:
    stored = find(of_user(user_id), data_by_hash)
    return {sha256: data for sha256, data in data_by_hash.items() if sha256 not in stored}


def store_small(user_id: int, data_by_hash: Mapping[str, bytes]) -> None:
    """Store those of the contents that are new, together in one pack. The caller has checked the room."""
    new_data = select_new(user_id, data_by_hash)
    if not new_data:
        return
    all_data = b"".join(new_data.values())
    pack_name = packs.write(user_id, all_data).name if all_data else ""
    ranges_by_hash = {}
    offset = 0
    for sha256, data in new_data.items():
        ranges_by_hash[sha256] = [ByteRange(pack_name, offset, len(data))] if data else []
        offset += len(data)
    register(user_id, ranges_by_hash)


def store_stream(user_id: int, stream: IO[bytes], size_bytes: int) -> str:
    """Store a content of any size, and return its hash. The caller has checked the room."""
    digest = hashlib.sha256()
    ranges = []
    for position in range(0, size_bytes, bundles.MAX_REQUEST_BYTES):
        chunk_bytes = min(bundles.MAX_REQUEST_BYTES, size_bytes - position)
        chunk = b"".join(streams.blocks_of(stream, chunk_bytes))
        if len(chunk) < chunk_bytes:
            raise Invalid("file", "The transfer was cut short.")
        digest.update(chunk)
        ranges.append(ByteRange(packs.write(user_id, chunk).name, 0, chunk_bytes))
    register(user_id, {digest.hexdigest(): ranges})
    return digest.hexdigest()


def register(user_id: int, ranges_by_hash: Mapping[str, Sequence[ByteRange]]) -> None:
    """Record contents that have been written and checked. A copy of one that the user has already is given up."""
    with locks.store(user_id):
        earlier = {row.sha256: row for row in Content.objects.filter(user=user_id, sha256__in=ranges_by_hash)}
        new_contents = [
            Content(user_id=user_id, sha256=sha256, size_bytes=size_of(ranges))
            for sha256, ranges in ranges_by_hash.items()
            if sha256 not in earlier
        ]
        Content.objects.bulk_create(new_contents)
        damaged = [content for content in earlier.values() if content.is_damaged]
        given_up_packs = _forget_damage(damaged)

        extents = []
        for content in new_contents + damaged:
            extents += _extents_of(content, ranges_by_hash[content.sha256])
        bulk_writes.insert(extents)
        for content in earlier.values():
            given_up_packs.update(byte_range.pack for byte_range in ranges_by_hash[content.sha256])
        collection.compact_on_commit(user_id, given_up_packs)


def _forget_damage(damaged: Sequence[Content]) -> set[str]:
    """Make way for good copies of these contents, and return the packs that the bad ones were in."""
    if not damaged:
        return set()
    bad_extents = Extent.objects.filter(content__in=damaged)
    pack_names = set(bad_extents.values_list("pack", flat=True))
    bad_extents.delete()
    Content.objects.filter(pk__in=[content.pk for content in damaged]).update(is_damaged=False)
    return pack_names


def _extents_of(content: Content, ranges: Sequence[ByteRange]) -> list[Extent]:
    extents = []
    position = 0
    for pack, offset, size_bytes in ranges:
        extents.append(Extent(content=content, position=position, pack_id=pack, offset=offset, size_bytes=size_bytes))
        position += size_bytes
    return extents
