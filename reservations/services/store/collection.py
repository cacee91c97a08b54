"""Deleting the contents that nothing uses, and taking their bytes out of the packs."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet, Sum

from gputide.core import bundles
from reservations.models import Content, Extent, KeptContent, Mention, Output, Pack, ReadLease, Upload
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import Unavailable, logged_on_failure
from reservations.services.store import packs
from reservations.services.store.readers import ByteRange, Lost, Reader

_CONTENTS_AT_ONCE = 250
_MOST_CONTENTS_IN_A_REQUEST = 2500
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_USERS_OF_CONTENTS = (Upload, Mention, Output, KeptContent)


def release_on_commit(user_id: int, content_ids: Collection[int]) -> None:
    """Delete those of these contents that nothing uses any more, once the transaction commits."""
    if content_ids:
        transaction.on_commit(lambda: _release(user_id, content_ids, _MOST_CONTENTS_IN_A_REQUEST), robust=True)


def compact_on_commit(user_id: int, pack_names: Collection[str]) -> None:
    """Take the bytes that no content has any more out of these packs, once the transaction commits."""
    if pack_names:
        transaction.on_commit(lambda: _compact(user_id, pack_names), robust=True)


def collect(stored_before: datetime) -> None:
    """Delete all that is unused. What is newer than `stored_before` may belong to a transfer in progress."""
    unused_contents = _unused(Content.objects.filter(stored_at__lt=stored_before))
    for user_id in set(unused_contents.values_list("user", flat=True)):
        with logged_on_failure(f"The contents of user {user_id}"):
            _release(user_id, list(unused_contents.filter(user=user_id).values_list("pk", flat=True)))

    old_packs = Pack.objects.filter(is_retired=False, created_at__lt=stored_before)
    wasteful_packs = _with_used_bytes(old_packs).filter(used_bytes__lt=F("size_bytes"))
    for user_id, name in list(wasteful_packs.values_list("user", "name")):
        with logged_on_failure(f"The pack {name}"):
            _compact(user_id, [name])
    ReadLease.objects.filter(expires_at__lt=stored_before).delete()


def delete_retired_packs() -> None:
    """Delete the packs that were kept for a lease which has expired, or for a backup."""
    for user_id in set(Pack.objects.filter(is_retired=True).values_list("user", flat=True)):
        with logged_on_failure(f"The packs of user {user_id}"):
            packs.delete_retired(user_id)


def _unused(contents: QuerySet[Content]) -> QuerySet[Content]:
    for model in _USERS_OF_CONTENTS:
        contents = contents.exclude(Exists(model.objects.filter(content=OuterRef("pk"))))
    return contents


def _release(user_id: int, content_ids: Iterable[int], most_contents: float = inf) -> None:
    """Deleting a manifest may leave the contents that it names unused, so those are looked at next.

    Once `most_contents` have been deleted, the rest are left to a worker.
    """
    candidate_ids = sorted(content_ids)
    pack_names: set[str] = set()
    deleted_count = 0
    while candidate_ids:
        batch = Content.objects.filter(pk__in=candidate_ids[-_CONTENTS_AT_ONCE:])
        del candidate_ids[-_CONTENTS_AT_ONCE:]
        with locks.store_briefly(user_id):
            unused_ids = list(_unused(batch).values_list("pk", flat=True))
            unused = Content.objects.filter(pk__in=unused_ids)
            if deleted_count >= most_contents:
                unused.update(stored_at=_LONG_AGO)
            elif unused_ids:
                candidate_ids += Mention.objects.filter(manifest__in=unused_ids).values_list("content", flat=True)
                pack_names.update(Extent.objects.filter(content__in=unused_ids).values_list("pack", flat=True))
                unused.delete()
                deleted_count += len(unused_ids)
    _compact(user_id, pack_names)
    if deleted_count >= most_contents:
        wakeups.wake_worker("gputide.collect")


def _with_used_bytes(some_packs: QuerySet[Pack]) -> QuerySet:
    return some_packs.annotate(used_bytes=Sum("extents__size_bytes", default=0))


def _compact(user_id: int, pack_names: Iterable[str]) -> None:
    for name in pack_names:
        pack = _with_used_bytes(Pack.objects.filter(name=name, is_retired=False)).first()
        if pack is None or pack.used_bytes == pack.size_bytes:
            continue
        # A larger pack is a whole result of an earlier release. It stays until little of it is in use.
        if pack.used_bytes <= bundles.MAX_REQUEST_BYTES:
            with suppress(Lost, Unavailable):  # The cause is in the log, and the cleanup tries again.
                _move_extents_and_retire(pack)
    packs.delete_retired(user_id)


def _move_extents_and_retire(pack: Pack) -> None:
    if pack.extents.exists():
        with Reader(pack.user_id) as reader:
            extents = list(pack.extents.order_by("offset"))
            ranges = [ByteRange(pack.name, extent.offset, extent.size_bytes) for extent in extents]
            data = b"".join(reader.read(ranges))
        if extents:
            _point_to_new_pack(extents, packs.write(pack.user_id, data))
    with locks.store(pack.user_id):
        Pack.objects.filter(pk=pack.pk).exclude(Exists(pack.extents.all())).update(is_retired=True)


def _point_to_new_pack(extents: list[Extent], new_pack: Pack) -> None:
    offset = 0
    for extent in extents:
        extent.pack = new_pack
        extent.offset = offset
        offset += extent.size_bytes
    with locks.store(new_pack.user_id):
        Extent.objects.bulk_update(extents, ["pack", "offset"], batch_size=_CONTENTS_AT_ONCE)
