"""Files that borrowers send, whole or in chunks. The same content from the same user is one upload."""

import hashlib
from contextlib import suppress
from functools import partial
from typing import IO, cast

from django.core.files import File
from django.db import transaction
from django.db.models import ProtectedError, QuerySet
from django.utils import timezone

from gputide.core import hashes
from reservations.models import Input, Upload, User
from reservations.services.base import locks
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.store import collection, contents, partials

_SHA256_OF_EMPTY_FILE = hashlib.sha256().hexdigest()


def store(user: User, file: File, *, is_counted: bool = True) -> Upload:
    """Store a whole file. `is_counted` is false for what gputide itself adds to a task, which no quota may refuse."""
    upload = begin(user, hashes.sha256_of_blocks(file.chunks()), file.size, is_counted=is_counted)
    if not upload.is_whole:
        file.seek(0)
        contents.store_stream(user.pk, cast(IO[bytes], file), file.size)
        _take_stored_content(upload)
    return upload


def begin(user: User, sha256: str, size_bytes: int, *, is_counted: bool = True) -> Upload:
    """Begin an upload, or return the user's existing one with that hash. Its full size counts as stored from now on."""
    contents.check_size(size_bytes)
    is_empty = size_bytes == 0
    has_hash_of_empty_file = sha256 == _SHA256_OF_EMPTY_FILE
    if is_empty != has_hash_of_empty_file:
        raise Invalid("sha256", "That is not the hash of a file of this size.")
    with locks.store(user.pk):
        if is_empty:
            contents.store_small(user.pk, {sha256: b""})
        fields = {"size_bytes": size_bytes, "received_bytes": 0}
        upload, _ = user.uploads.get_or_create(sha256=sha256, is_folder=False, defaults=fields)
        if upload.size_bytes != size_bytes:
            raise Invalid("size_bytes", f"Your upload {upload.pk} has that hash and {upload.size_bytes:,} bytes.")
        if not _take_stored_content(upload):
            check_room = partial(contents.check_room, user) if is_counted else lambda _size_bytes: None
            partial_content = partials.begin(user.pk, sha256, size_bytes, check_room=check_room)
            # A server that was killed while it checked the hash has all the bytes. Asking for one more ends that check.
            _record_progress(upload, min(partial_content.received_bytes, size_bytes - 1))
    return upload


def receive(upload: Upload, offset: int, chunk: IO[bytes], size_bytes: int) -> Upload:
    """Store a chunk of an upload. Bytes that are stored already are skipped, and as much as arrives is kept."""
    if upload.is_folder:
        raise Invalid("offset", "That upload is a folder. Its files are sent to contents/.")
    if offset + size_bytes > upload.size_bytes:
        raise Invalid("offset", f"That chunk would end past the upload's {upload.size_bytes:,} bytes.")
    if _take_stored_content(upload):
        return upload
    check_room = partial(contents.check_room, upload.user)
    partial_content = partials.begin(upload.user_id, upload.sha256, upload.size_bytes, check_room=check_room)
    if offset > partial_content.received_bytes:
        message = f"It has {partial_content.received_bytes:,} bytes so far. Go on from there."
        raise Conflict("wrong_offset", message, field="offset")
    try:
        received_bytes = partials.append(partial_content, offset, chunk, size_bytes)
    except Invalid:
        _record_progress(upload, 0)
        raise
    if not _take_stored_content(upload):
        _record_progress(upload, min(received_bytes, upload.size_bytes - 1))
    return upload


def _take_stored_content(upload: Upload) -> bool:
    """Make an upload whole if the user has its content, by whatever way that came. Return whether they have."""
    with locks.store(upload.user_id):
        stored = contents.of_user(upload.user_id).filter(sha256=upload.sha256, size_bytes=upload.size_bytes).first()
        if stored is None:
            return False
        upload.content = stored
        _record_progress(upload, upload.size_bytes)
        _discard_chunks(upload)
        return True


def _record_progress(upload: Upload, received_bytes: int) -> None:
    """Renewing the upload's date keeps the cleanup from deleting it as old and unused."""
    upload.received_bytes = received_bytes
    same_upload = Upload.objects.filter(pk=upload.pk)
    same_upload.update(content=upload.content_id, received_bytes=received_bytes, created_at=timezone.now())


def _discard_chunks(upload: Upload) -> None:
    partials.discard(upload.user_id, upload.user.partial_contents.filter(task=None, sha256=upload.sha256))


def delete(upload: Upload) -> None:
    deleted_count = discard(Upload.objects.filter(pk=upload.pk))
    if not deleted_count:
        raise Conflict("upload_in_use", "A task or a data set has it. It goes when their files are deleted.")


def discard(uploads: QuerySet[Upload]) -> int:
    """Delete those of these uploads that nothing uses, and return how many that was."""
    deleted_count = 0
    for upload in _unused_uploads() & uploads:
        # Something may have begun to use the upload meanwhile, and then it is protected.
        with suppress(ProtectedError), transaction.atomic():
            if upload.content_id:
                collection.release_on_commit(upload.user_id, [upload.content_id])
            else:
                _discard_chunks(upload)
            upload.inputs.filter(is_dataset=True, task__closed_at__isnull=False).delete()
            upload.delete()
            deleted_count += 1
    return deleted_count


def _unused_uploads() -> QuerySet[Upload]:
    """A task that has ended does not need its data sets, because a rerun looks them up by name again."""
    needed_inputs = Input.objects.exclude(is_dataset=True, task__closed_at__isnull=False)
    return Upload.objects.filter(datasets=None).exclude(pk__in=needed_inputs.values("upload"))
