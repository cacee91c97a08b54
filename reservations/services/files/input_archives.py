"""Giving an older agent its inputs, each as one file. A folder becomes a tar, whose hash the agent must be told first.

Working that hash out means reading the whole folder, so a worker does it, and only once such an agent is to get it.
"""

from collections.abc import Iterator

from django.db.models import Q, QuerySet

from gputide.core import hashes
from reservations.models import Reservation, Upload
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import logged_on_failure
from reservations.services.files import folders, tars
from reservations.services.store import readers
from reservations.services.store.readers import Download, Reader

LARGE_FOLDER_BYTES = 2**30


def download(upload: Upload, offset: int) -> Download:
    if not upload.is_folder:
        return readers.download(upload.user_id, upload.sha256, offset)
    return Download(upload.user_id, lambda reader: _write_tar(reader, upload, offset))


def lacks_hash(upload: Upload) -> bool:
    return upload.is_folder and not upload.tar_sha256


def hash_awaited_folders(*, large: bool) -> None:
    """Hash the large or the small folders that older agents wait for, and tell those agents."""
    is_large = Q(unpacked_bytes__gte=LARGE_FOLDER_BYTES)
    tried_ids: set[str] = set()
    while upload := _awaited_folders().filter(is_large if large else ~is_large).exclude(pk__in=tried_ids).first():
        tried_ids.add(upload.pk)
        with logged_on_failure(f"Upload {upload.pk}"):
            _hash_and_tell_hosts(upload)


def _planned_on_older_agents() -> QuerySet[Reservation]:
    return Reservation.objects.filter(stage=Reservation.Stage.PLANNED, host__takes_manifests=False)


def _awaited_folders() -> QuerySet[Upload]:
    planned = _planned_on_older_agents()
    is_input = Q(inputs__task__in=planned.values("task")) | Q(inputs__task__in=planned.values("task__parent"))
    return Upload.objects.filter(is_input, is_folder=True, tar_sha256="").order_by("unpacked_bytes")


def _hash_and_tell_hosts(upload: Upload) -> None:
    with Reader(upload.user_id) as reader:
        tar_sha256 = hashes.sha256_of_blocks(_write_tar(reader, upload))
    Upload.objects.filter(pk=upload.pk).update(tar_sha256=tar_sha256)
    has_it = Q(task__inputs__upload=upload) | Q(task__parent__inputs__upload=upload)
    with locks.hosts(_planned_on_older_agents().filter(has_it).values_list("host", flat=True)) as locked_hosts:
        wakeups.host_changed(*locked_hosts.values(), only_bookings=True)


def _write_tar(reader: Reader, upload: Upload, offset: int = 0) -> Iterator[bytes]:
    return tars.write(reader, _locate_entries(reader, upload), offset)


def _locate_entries(reader: Reader, upload: Upload) -> Iterator[tars.LocatedEntry]:
    for entries in folders.read_pages(reader, upload):
        ranges_by_hash = reader.locate_hashes(entry.sha256 for entry in entries)
        for entry in entries:
            yield entry, ranges_by_hash.get(entry.sha256, [])
