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

_CAREFULLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_F_SETSIG = 10


def fingerprint(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_size, info.st_mtime_ns, info.st_ino


def copy_whole(
    folder: Path,
    name: str,
    target: Path,
    wanted: Callable[[os.stat_result], bool] = lambda _: True,
    appended: Container[int] = (),
) -> os.stat_result | None:
    """None, with `target` as it was, if the file is being written, is not a plain file, or would crowd the disk.

    `appended` has the inodes of files that only grow. Those are copied as far as they have got.
    """
    draft = target.with_suffix(".draft")
    try:
        with open_inside(folder, name) as source:
            if not stat.S_ISREG((info := os.fstat(source.fileno())).st_mode):
                return None
            if info.st_ino not in appended:
                info = _lease(source)
            if not wanted(info) or info.st_size > shutil.disk_usage(target.parent).free / 2:
                return None
            with draft.open("wb") as copy:
                left = info.st_size
                while left and (sent := os.sendfile(copy.fileno(), source.fileno(), None, min(left, 2**30))):
                    left -= sent
            # A writer waits for 45 seconds at most.
            if left or (info.st_ino not in appended and fingerprint(os.fstat(source.fileno())) != fingerprint(info)):
                return None
        draft.chmod(0o700 if info.st_mode & stat.S_IXUSR else 0o600)
        os.utime(draft, ns=(info.st_mtime_ns, info.st_mtime_ns))
        draft.replace(target)
    except OSError:
        return None
    finally:
        draft.unlink(missing_ok=True)
    return info


def _lease(file: IO[bytes]) -> os.stat_result:
    """The kernel grants it only while nobody has the file open for writing, and makes the next writer wait."""
    fcntl.fcntl(file, _F_SETSIG, signal.SIGURG)  # it announces that writer with a signal, and this one does nothing
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    return os.fstat(file.fileno())


@contextmanager
def open_inside(folder: Path, name: str) -> Iterator[IO[bytes]]:
    """Step by step and following no link, since the task can put one in the way at any moment."""
    with ExitStack() as opened:
        *folders, last = PurePosixPath(name).parts
        here = None
        for part in (str(folder), *folders):
            here = os.open(part, _CAREFULLY | os.O_DIRECTORY, dir_fd=here)
            opened.callback(os.close, here)
        with open(last, "rb", opener=lambda path, _: os.open(path, _CAREFULLY, dir_fd=here)) as file:
            yield file
