"""Uploads in their places in a task's folder."""

from collections.abc import Sequence

from django.core.files.storage import default_storage
from django.db.models import Q

from gputide.core import archives
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FOLDER_BYTES
from gputide.core.paths import clean_path
from gputide.core.units import describe_bytes
from reservations.models import Input, Upload, User
from reservations.services.base import locks
from reservations.services.base.errors import Conflict, Forbidden, Invalid


def check(user: User, inputs: Sequence[Input]) -> int:
    """Refuse names that leave the folder, inside archives too. Return the size of the folder."""
    total_bytes = 0
    try:
        for item in inputs:
            if item.upload.user_id != user.pk:
                raise Forbidden("not_yours", "That upload is another user's.")
            item.path = clean_path(item.path)
            if item.path == "." and not item.unpack:
                raise InputError("An input that is not unpacked needs a path with a file name.")
            total_bytes += unpacked_bytes(item.upload) if item.unpack else item.upload.size_bytes
        _check_clashes([item.path for item in inputs if not item.unpack], [item.path for item in inputs])
    except InputError as error:
        raise Invalid("inputs", str(error)) from None
    if total_bytes > MAX_FOLDER_BYTES:
        raise Invalid("inputs", f"A task's folder may have at most {describe_bytes(MAX_FOLDER_BYTES)}.")
    return total_bytes


def for_attempt(host_id: str, token: str, upload_id: str) -> Upload:
    attempt = locks.open_reservations().filter(host_id=host_id, token=token)
    own = Input.objects.filter(Q(task__in=attempt.values("task")) | Q(task__in=attempt.values("task__parent")))
    if (item := own.filter(upload=upload_id).first()) is None:
        raise Conflict("attempt_over", "That attempt is over, or has no such input.")
    return item.upload


def unpacked_bytes(upload: Upload) -> int:
    if upload.unpacked_bytes is None:
        with default_storage.open(str(upload.file)) as archive:
            upload.unpacked_bytes = archives.measure(archive)
        upload.save(update_fields=["unpacked_bytes"])
    return upload.unpacked_bytes


def _check_clashes(files: list[str], paths: list[str]) -> None:
    for file in files:
        if paths.count(file) > 1 or any(path.startswith(f"{file}/") for path in paths):
            raise InputError(f"More than one input would be at {shown(file)}.")
