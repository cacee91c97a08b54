"""Checking and finding a task's inputs. An input is an upload with a place in the task's folder."""

from collections.abc import Sequence

from gputide.core import archives
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FOLDER_BYTES
from gputide.core.paths import clean_path
from gputide.core.units import describe_bytes
from reservations.models import Input, Upload, User
from reservations.services.base.errors import Forbidden, Invalid
from reservations.services.store.readers import Reader


def check(user: User, inputs: Sequence[Input]) -> int:
    """Check a task's inputs and clean their paths, and return the size of its folder in bytes.

    A path that leaves the folder is refused, also inside an archive.
    """
    total_bytes = 0
    try:
        for task_input in inputs:
            if task_input.upload.user_id != user.pk:
                raise Forbidden("not_yours", "That upload is another user's.")
            task_input.path = clean_path(task_input.path)
            if task_input.unpack:
                total_bytes += unpacked_bytes(task_input.upload)
            elif task_input.upload.is_folder:
                raise InputError("That upload is a folder, so it needs `unpack`.")
            elif task_input.path == ".":
                raise InputError("An input that is not unpacked needs a path with a file name.")
            else:
                total_bytes += task_input.upload.size_bytes
        _check_clashes(inputs)
    except InputError as error:
        raise Invalid("inputs", str(error)) from None
    if total_bytes > MAX_FOLDER_BYTES:
        raise Invalid("inputs", f"A task's folder may have at most {describe_bytes(MAX_FOLDER_BYTES)}.")
    return total_bytes


def unpacked_bytes(upload: Upload) -> int:
    """Return an archive's size when it is unpacked. The first call reads and checks the archive, and stores that."""
    if upload.unpacked_bytes is None:
        with Reader(upload.user_id) as reader, reader.open(upload.sha256) as archive:
            upload.unpacked_bytes = archives.measure(archive)
        upload.save(update_fields=["unpacked_bytes"])
    return upload.unpacked_bytes


def _check_clashes(inputs: Sequence[Input]) -> None:
    """Refuse a plain file if another input has the same path, or needs that path to be a folder."""
    all_paths = [task_input.path for task_input in inputs]
    file_paths = [task_input.path for task_input in inputs if not task_input.unpack]
    for file_path in file_paths:
        if all_paths.count(file_path) > 1 or any(path.startswith(f"{file_path}/") for path in all_paths):
            raise InputError(f"More than one input would be at {shown(file_path)}.")
