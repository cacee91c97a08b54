"""Large contents, which arrive in chunks. Each chunk is stored as it comes, so any web server can take the next."""

from collections.abc import Callable
from contextlib import suppress
from typing import IO

from django.db.models import QuerySet
from django.http import UnreadablePostError
from django.utils import timezone

from gputide.core import bundles, hashes, streams
from reservations.models import Extent, PartialContent
from reservations.services.base import locks
from reservations.services.base.errors import Invalid, Unavailable
from reservations.services.store import collection, contents, packs
from reservations.services.store.readers import Lost, Reader


def begin(
    user_id: int, sha256: str, size_bytes: int, *, check_room: Callable[[int], None], task_id: str | None = None
) -> PartialContent:
    """Return the partial content with this hash. A new one is made only if `check_room` accepts its size."""
    identity = {"user_id": user_id, "task_id": task_id, "sha256": sha256, "size_bytes": size_bytes}
    with locks.store(user_id):
        if earlier := PartialContent.objects.filter(**identity).first():
            earlier.renewed_at = timezone.now()
            earlier.save(update_fields=["renewed_at"])
            return earlier
        check_room(size_bytes)
        return PartialContent.objects.create(**identity)


def append(partial: PartialContent, offset: int, chunk: IO[bytes], chunk_bytes: int) -> int:
    """Store as much of a chunk as arrives, and return how many of the content's bytes the server has now.

    Bytes that are stored already are skipped, and so is a chunk that would leave a gap. The answer is the whole size
    only once the hash has matched.
    """
    if offset + chunk_bytes > partial.size_bytes:
        raise Invalid("offset", f"That chunk would end past the file's {partial.size_bytes:,} bytes.")
    position = offset
    while position <= partial.received_bytes and (data := _read_up_to_a_pack(chunk)):
        new_data = data[partial.received_bytes - position :]
        position += len(data)
        if new_data and not _store_next(partial, new_data):
            break
    if partial.received_bytes == partial.size_bytes:
        _complete(partial)
    return partial.received_bytes


def _read_up_to_a_pack(chunk: IO[bytes]) -> bytes:
    blocks = []
    with suppress(UnreadablePostError):
        for block in streams.blocks_of(chunk, bundles.MAX_REQUEST_BYTES):
            blocks.append(block)
    return b"".join(blocks)


def _store_next(partial: PartialContent, data: bytes) -> bool:
    """Return False if another request has stored these bytes first."""
    pack = packs.write(partial.user_id, data)
    position = partial.received_bytes
    with locks.store(partial.user_id):
        unchanged = PartialContent.objects.filter(pk=partial.pk, received_bytes=position)
        if not unchanged.update(received_bytes=position + len(data), renewed_at=timezone.now()):
            collection.compact_on_commit(partial.user_id, [pack.name])
            return False
        Extent.objects.create(partial=partial, position=position, pack=pack, offset=0, size_bytes=len(data))
    partial.received_bytes += len(data)
    return True


def _complete(partial: PartialContent) -> None:
    same_partial = PartialContent.objects.filter(pk=partial.pk)
    found_hash = ""
    with Reader(partial.user_id) as reader, suppress(Lost):
        ranges = reader.locate_extents(partial.extents.all())
        found_hash = hashes.sha256_of_blocks(reader.read(ranges))
    with locks.store(partial.user_id):
        if not same_partial.exists():
            raise Unavailable("upload_busy", "Another request has just finished or deleted it. Try again.")
        if found_hash == partial.sha256:
            contents.register(partial.user_id, {partial.sha256: ranges})
            same_partial.delete()
            return
        discard(partial.user_id, same_partial)
    raise Invalid("sha256", "What has arrived has another hash. Has the file changed? Send it again.")


def discard(user_id: int, partials: QuerySet[PartialContent]) -> None:
    with locks.store(user_id):
        pack_names = set(Extent.objects.filter(partial__in=partials).values_list("pack", flat=True))
        partials.delete()
        collection.compact_on_commit(user_id, pack_names)
