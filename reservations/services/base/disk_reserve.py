"""Keeping room on the server's disk for the database, so that an owner can always take a host back.

Files and logs are refused while the disk is nearly full. In case something else fills it, the data folder also has a
file of ballast, which is given up piece by piece.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from gputide.core.units import describe_bytes

BALLAST_FILE_NAME = "ballast"
_BALLAST_BYTES = 32 * 2**20
_PIECE_BYTES = 2 * 2**20
_LARGEST_RESERVE_BYTES = 2**30
_RESERVE_SHARE_OF_DISK = 0.05


def reserve_bytes() -> int:
    return min(_LARGEST_RESERVE_BYTES, int(shutil.disk_usage(settings.DATA_DIR).total * _RESERVE_SHARE_OF_DISK))


def room_bytes() -> int:
    """Return how much may be written before the reserve is touched. It is negative once that has happened."""
    return shutil.disk_usage(settings.DATA_DIR).free - reserve_bytes()


def find_shortage(more_bytes: int = 0) -> str:
    """Say why that many more bytes cannot be written to the server's disk. Return an empty string if they can."""
    if more_bytes <= room_bytes():
        return ""
    free_bytes = shutil.disk_usage(settings.DATA_DIR).free
    return (
        f"The server's disk has only {describe_bytes(free_bytes)} free, and {describe_bytes(reserve_bytes())} is kept "
        "for its database. Delete the files of old tasks, or ask an admin to make room."
    )


def release_ballast_if_full() -> None:
    """Make room for the next writes to the database, if the disk has none."""
    if shutil.disk_usage(settings.DATA_DIR).free < _PIECE_BYTES // 2:
        with suppress(FileNotFoundError):
            ballast = _ballast_path()
            os.truncate(ballast, max(0, ballast.stat().st_size - _PIECE_BYTES))


def restore_ballast() -> None:
    """Bring the ballast to its full size, if the disk has plenty of room for that."""
    if shutil.disk_usage(settings.DATA_DIR).free < 2 * _BALLAST_BYTES:
        return
    with suppress(OSError), _ballast_path().open("ab") as ballast:
        missing_bytes = _BALLAST_BYTES - ballast.tell()
        if missing_bytes > 0:
            ballast.write(os.urandom(missing_bytes))  # Zeros would take no room on a file system that compresses.


def _ballast_path() -> Path:
    return Path(settings.DATA_DIR, BALLAST_FILE_NAME)
