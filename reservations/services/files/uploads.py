"""Files that borrowers send, whole or in chunks.

The same content from the same user is one upload. Users never share an upload, so knowing a file's hash gives no access
to anyone else's file.
"""

import fcntl
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import ProtectedError, QuerySet
from django.http import UnreadablePostError
from django.utils import timezone

from gputide.core import hashes
from gputide.core.units import describe_bytes
from reservations.models import Input, Upload, User
from reservations.models.base import new_id
from reservations.services.base import disk_reserve
from reservations.services.base.errors import Conflict, Invalid, TooLarge
from reservations.services.quotas import storage

_BLOCK_BYTES = 2**20
_SHA256_OF_EMPTY_FILE = hashlib.sha256().hexdigest()


def store(user: User, file: File, *, is_counted: bool = True) -> Upload:
    """Store a whole file. `is_counted` is false for what gputide itself adds to a task, which no quota may refuse."""
    content_hash = hashlib.sha256()
    for chunk in file.chunks():
        content_hash.update(chunk)
    upload = begin(user, content_hash.hexdigest(), file.size, is_counted=is_counted)
    if upload.is_whole:
        return upload
    unfinished_name = str(upload.file)
    whole_name = default_storage.save(f"uploads/{new_id()}", file)
    # Another request may be storing the same content. The first to finish wins, and the other deletes its copy.
    still_unfinished = Upload.objects.filter(pk=upload.pk, file=unfinished_name)
    is_first = still_unfinished.update(file=whole_name, received_bytes=file.size)
    default_storage.delete(unfinished_name if is_first else whole_name)
    upload.refresh_from_db()
    return upload


@transaction.atomic
def begin(user: User, sha256: str, size_bytes: int, *, is_counted: bool = True) -> Upload:
    """Begin an upload, or return the user's existing one with that hash. Its full size counts as stored from now on."""
    if size_bytes > settings.MAX_UPLOAD_BYTES:
        raise TooLarge("too_large", f"A file may have at most {describe_bytes(settings.MAX_UPLOAD_BYTES)}.")
    is_empty = size_bytes == 0
    has_hash_of_empty_file = sha256 == _SHA256_OF_EMPTY_FILE
    if is_empty != has_hash_of_empty_file:
        raise Invalid("sha256", "That is not the hash of a file of this size.")
    # Renewing an existing upload's date keeps the cleanup from deleting it as old and unused.
    already_exists = user.uploads.filter(sha256=sha256).update(created_at=timezone.now())
    if is_counted and not already_exists:
        storage.check(user, size_bytes)
        if shortage := disk_reserve.find_shortage(size_bytes):
            raise Conflict("server_disk_full", shortage)
    fields = {"file": f"uploads/{new_id()}", "size_bytes": size_bytes, "received_bytes": 0}
    upload, is_new = user.uploads.get_or_create(sha256=sha256, defaults=fields)
    if upload.size_bytes != size_bytes:
        raise Invalid("size_bytes", f"Your upload {upload.pk} has that hash and {upload.size_bytes:,} bytes.")
    if is_new:
        path = Path(upload.file.path)
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return upload


def receive(upload: Upload, offset: int, chunk: IO[bytes], size_bytes: int) -> Upload:
    """Store a chunk of an upload. Bytes that are stored already are skipped, and as much as arrives is kept."""
    if offset + size_bytes > upload.size_bytes:
        raise Invalid("offset", f"That chunk would end past the upload's {upload.size_bytes:,} bytes.")
    with Path(upload.file.path).open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict("upload_busy", "Another chunk of it is still being stored. Try again.") from None
        same_upload = Upload.objects.filter(pk=upload.pk, file=str(upload.file))
        stored_bytes = same_upload.values_list("received_bytes", flat=True).first()
        if stored_bytes is None:
            raise Conflict("upload_busy", "It has just been replaced or deleted. Begin it again.")
        if offset > stored_bytes:
            raise Conflict("wrong_offset", f"It has {stored_bytes:,} bytes so far. Go on from there.", field="offset")
        upload.received_bytes = _append_chunk(file, stored_bytes, offset, chunk)
        if upload.received_bytes > stored_bytes:
            if upload.is_whole and hashes.sha256(file) != upload.sha256:
                same_upload.update(received_bytes=0, created_at=timezone.now())
                raise Invalid("sha256", "What has arrived has another hash. Has the file changed? Send it again.")
            same_upload.update(received_bytes=upload.received_bytes, created_at=timezone.now())
    return upload


def _append_chunk(file: IO[bytes], stored_bytes: int, offset: int, chunk: IO[bytes]) -> int:
    """Write the part of a chunk that lies past the stored bytes, and return how many bytes are stored now."""
    file.seek(stored_bytes)
    position = offset
    with suppress(UnreadablePostError):
        while block := chunk.read(_BLOCK_BYTES):
            skipped_bytes = max(0, stored_bytes - position)
            file.write(block[skipped_bytes:])
            position += len(block)
    # The bytes must be on disk before the upload's row says that they are.
    file.flush()
    os.fsync(file.fileno())
    return max(stored_bytes, position)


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
            upload.inputs.filter(is_dataset=True, task__closed_at__isnull=False).delete()
            upload.delete()
            delete_on_commit(str(upload.file))
            deleted_count += 1
    return deleted_count


def _unused_uploads() -> QuerySet[Upload]:
    """A task that has ended does not need its data sets, because a rerun looks them up by name again."""
    needed_inputs = Input.objects.exclude(is_dataset=True, task__closed_at__isnull=False)
    return Upload.objects.filter(datasets=None).exclude(pk__in=needed_inputs.values("upload"))


def delete_on_commit(name: str) -> None:
    """Delete a stored file once the transaction commits."""
    transaction.on_commit(lambda: default_storage.delete(name), robust=True)
