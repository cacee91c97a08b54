"""Copying a file out of the folder of a task that is still running, whole or not at all."""

import fcntl
import os
import shutil
import signal
import stat
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from gputide.core.manifests import PERMISSION_BITS

Fingerprint = tuple[int, int, int]
"""A file's size, time of change and inode, which together tell its versions apart."""

# Opening with these flags follows no link, and does not wait if the file is a pipe.
_SAFE_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_F_SETSIG = 10
_MAX_SENDFILE_BYTES = 2**30


def fingerprint(info: os.stat_result) -> Fingerprint:
    return info.st_size, info.st_mtime_ns, info.st_ino


def copy_whole(
    folder: Path,
    name: str,
    target: Path,
    *,
    is_wanted: Callable[[os.stat_result], bool] = lambda _: True,
    appended_inodes: Container[int] = (),
) -> os.stat_result | None:
    """Copy a file to `target`, and return the status of the version that was copied.

    Return None and leave `target` as it was if the file is being written, is not a regular file, or would take more
    than half of the free disk. The files in `appended_inodes` only grow, so they are copied as far as they go.
    """
    draft = target.with_suffix(".draft")
    try:
        with open_inside(folder, name) as source:
            info = os.fstat(source.fileno())
            if not stat.S_ISREG(info.st_mode):
                return None
            is_appended = info.st_ino in appended_inodes
            if not is_appended:
                _take_read_lease(source)
                info = os.fstat(source.fileno())
            if not is_wanted(info) or info.st_size > shutil.disk_usage(target.parent).free / 2:
                return None
            if not _copy_bytes(source, draft, info.st_size):
                return None
            # The lease makes a writer wait for 45 seconds at most, so the file may have changed after all.
            if not is_appended and fingerprint(os.fstat(source.fileno())) != fingerprint(info):
                return None
        draft.chmod(info.st_mode & PERMISSION_BITS | stat.S_IRUSR | stat.S_IWUSR)
        os.utime(draft, ns=(info.st_mtime_ns, info.st_mtime_ns))
        draft.replace(target)
    except OSError:
        return None
    finally:
        draft.unlink(missing_ok=True)
    return info


def _copy_bytes(source: IO[bytes], target: Path, size_bytes: int) -> bool:
    """Copy this many bytes, and return whether the source had them all."""
    bytes_left = size_bytes
    with target.open("wb") as copy:
        while bytes_left:
            sent_bytes = os.sendfile(copy.fileno(), source.fileno(), None, min(bytes_left, _MAX_SENDFILE_BYTES))
            if sent_bytes == 0:
                return False
            bytes_left -= sent_bytes
    return True


def _take_read_lease(file: IO[bytes]) -> None:
    """Make the file's next writer wait until `file` is closed. This raises OSError if it is open for writing now."""
    # The kernel announces a waiting writer with a signal. SIGURG is chosen because it does nothing by default.
    fcntl.fcntl(file, _F_SETSIG, signal.SIGURG)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)


@contextmanager
def open_inside(folder: Path, name: str) -> Iterator[IO[bytes]]:
    """Open a file one folder at a time and follow no link, since the task can put one in the path at any moment."""
    with ExitStack() as stack:
        *subfolders, file_name = PurePosixPath(name).parts
        parent_descriptor = None
        for part in (str(folder), *subfolders):
            parent_descriptor = os.open(part, _SAFE_OPEN_FLAGS | os.O_DIRECTORY, dir_fd=parent_descriptor)
            stack.callback(os.close, parent_descriptor)

        def open_in_parent(path: str, _flags: int) -> int:
            return os.open(path, _SAFE_OPEN_FLAGS, dir_fd=parent_descriptor)

        with open(file_name, "rb", opener=open_in_parent) as file:
            yield file
