"""Writing, opening and deleting packs, which are the only files in the storage.

New packs are small, since django-storages fetches the whole of an object from S3 to read any part of it.
"""

import io
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from django.conf import settings
from django.core.files import File
from django.core.files.storage import Storage, storages
from django.db.models import Max, Min, Q
from django.utils import timezone

from reservations.models import Pack, ReadLease
from reservations.services.base.errors import Unavailable

logger = logging.getLogger(__name__)

_DELETED_AT_ONCE = 200


def write(user_id: int, data: bytes) -> Pack:
    """Store a new pack. Its row comes first, so that the cleanup finds the file of a server that is killed now."""
    digits = secrets.token_hex(16)
    pack = Pack.objects.create(name=f"packs/{digits[:2]}/{digits}", user_id=user_id, size_bytes=len(data))
    storage = storages["default"]
    # Closing the buffer frees the bytes. django-storages would keep them until the garbage collector next runs.
    with reporting_outage(), io.BytesIO(data) as buffer:
        storage.save(pack.name, File(buffer))
        if not settings.FILES_URL:
            # The bytes must be on disk before any row says that they are.
            with storage.open(pack.name) as file:
                os.fsync(file.fileno())
    return pack


def open_pack(name: str) -> IO[bytes]:
    """Raise FileNotFoundError if the storage has lost the pack."""
    with reporting_outage():
        file: IO[bytes] = storage_of(name).open(name)
        file.seek(0)  # This is when an object is fetched from S3.
        return file


def storage_of(name: str) -> Storage:
    """What was stored before the site had a bucket stays in the data folder."""
    data_folder = storages["data_folder"]
    return data_folder if data_folder.exists(name) else storages["default"]


@contextmanager
def reporting_outage() -> Iterator[None]:
    """Turn the failure of a disk or of a bucket into an answer after which senders try again."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        logger.warning("The storage of files has failed: %s", error)
        message = "The server cannot use its storage of files. Its log says why. Try again, or tell an admin."
        raise Unavailable("storage_unreachable", message) from error


def delete_retired(user_id: int) -> None:
    """Delete a user's retired packs, except those that a lease which began earlier may still need.

    Call this after the transaction that retires them. A reader that is opened after that cannot find them.
    """
    retired = Pack.objects.filter(user=user_id, is_retired=True)
    retired_names = list(retired.values_list("name", flat=True))
    if not retired_names:
        return
    last_lease_id = ReadLease.objects.aggregate(last=Max("pk", default=0))["last"]
    open_leases = ReadLease.objects.filter(Q(user=user_id) | Q(user=None), expires_at__gt=timezone.now())
    for first in range(0, len(retired_names), _DELETED_AT_ONCE):
        batch = retired.filter(name__in=retired_names[first : first + _DELETED_AT_ONCE])
        batch.filter(last_lease_id=None).update(last_lease_id=last_lease_id)
        if first_open_id := open_leases.aggregate(first=Min("pk"))["first"]:
            batch = batch.filter(last_lease_id__lt=first_open_id)
        _delete(list(batch.values_list("name", flat=True)))


def _delete(names: list[str]) -> None:
    with reporting_outage():
        for name in names:
            storage_of(name).delete(name)
    Pack.objects.filter(name__in=names).delete()
