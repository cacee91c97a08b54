"""Files that borrowers send, whole or in chunks.

The same content from the same user is one upload. Users never share one, so a hash opens nobody else's.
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
from reservations.services.base.errors import Conflict, Invalid, TooLarge
from reservations.services.quotas import storage

_BLOCK_BYTES = 2**20
_NOTHING = hashlib.sha256().hexdigest()


def store(user: User, file: File, *, is_counted: bool = True) -> Upload:
    """`is_counted` is false for what gputide adds to a task by itself, which no quota should refuse."""
    content = hashlib.sha256()
    for chunk in file.chunks():
        content.update(chunk)
    upload = begin(user, content.hexdigest(), file.size, is_counted=is_counted)
    if not upload.is_whole:
        unfinished, name = str(upload.file), default_storage.save(f"uploads/{new_id()}", file)
        is_first = Upload.objects.filter(pk=upload.pk, file=unfinished).update(file=name, received_bytes=file.size)
        default_storage.delete(unfinished if is_first else name)
        upload.refresh_from_db()
    return upload


@transaction.atomic
def begin(user: User, sha256: str, size_bytes: int, *, is_counted: bool = True) -> Upload:
    """Or find the one that has been begun. All of its size counts as stored from now on."""
    if size_bytes > settings.MAX_UPLOAD_BYTES:
        raise TooLarge("too_large", f"A file may have at most {describe_bytes(settings.MAX_UPLOAD_BYTES)}.")
    if (size_bytes == 0) != (sha256 == _NOTHING):
        raise Invalid("sha256", "That is not the hash of a file of this size.")
    same = user.uploads.filter(sha256=sha256)
    if not same.update(created_at=timezone.now()) and is_counted:  # which saves an unused one from being tidied away
        storage.check(user, size_bytes)
    fields = {"file": f"uploads/{new_id()}", "size_bytes": size_bytes, "received_bytes": 0}
    upload, is_new = user.uploads.get_or_create(sha256=sha256, defaults=fields)
    if upload.size_bytes != size_bytes:
        raise Invalid("size_bytes", f"Your upload {upload.pk} has that hash and {upload.size_bytes:,} bytes.")
    if is_new:
        Path(upload.file.path).parent.mkdir(exist_ok=True)
        Path(upload.file.path).touch()
    return upload


def receive(upload: Upload, offset: int, chunk: IO[bytes], size_bytes: int) -> Upload:
    """What is stored already is passed over, and as much of a chunk as arrives is kept."""
    if offset + size_bytes > upload.size_bytes:
        raise Invalid("offset", f"That chunk would end past the upload's {upload.size_bytes:,} bytes.")
    with Path(upload.file.path).open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict("upload_busy", "Another chunk of it is still being stored. Try again.") from None
        row = Upload.objects.filter(pk=upload.pk, file=str(upload.file))
        if (stored := row.values_list("received_bytes", flat=True).first()) is None:
            raise Conflict("upload_busy", "It has just been replaced or deleted. Begin it again.")
        if offset > stored:
            raise Conflict("wrong_offset", f"It has {stored:,} bytes so far. Go on from there.", field="offset")
        upload.received_bytes = _write(file, stored, offset, chunk)
        if upload.received_bytes > stored:
            is_wrong = upload.is_whole and hashes.sha256(file) != upload.sha256
            row.update(received_bytes=0 if is_wrong else upload.received_bytes, created_at=timezone.now())
            if is_wrong:
                raise Invalid("sha256", "What has arrived has another hash. Has the file changed? Send it again.")
    return upload


def _write(file: IO[bytes], stored: int, position: int, chunk: IO[bytes]) -> int:
    file.seek(stored)
    with suppress(UnreadablePostError):
        while data := chunk.read(_BLOCK_BYTES):
            file.write(data[max(0, stored - position) :])
            position += len(data)
    file.flush()
    os.fsync(file.fileno())  # before a row says that it is here
    return max(stored, position)


def unused() -> QuerySet[Upload]:
    """A task that has ended needs no data set: run again, it finds that by name."""
    needed = Input.objects.exclude(is_dataset=True, task__closed_at__isnull=False)
    return Upload.objects.filter(datasets=None).exclude(pk__in=needed.values("upload"))


def delete(upload: Upload) -> None:
    if not discard(Upload.objects.filter(pk=upload.pk)):
        raise Conflict("upload_in_use", "A task or a data set has it. It goes when their files are deleted.")


def discard(uploads: QuerySet[Upload]) -> int:
    """Delete those of them that nothing uses, and return how many that was."""
    count = 0
    for upload in unused() & uploads:
        with suppress(ProtectedError), transaction.atomic():
            upload.inputs.filter(is_dataset=True, task__closed_at__isnull=False).delete()
            upload.delete()
            delete_on_commit(str(upload.file))
            count += 1
    return count


def delete_on_commit(name: str) -> None:
    transaction.on_commit(lambda: default_storage.delete(name), robust=True)
