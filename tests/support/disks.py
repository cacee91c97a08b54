"""Small disks, and filling them."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support import needs


@contextmanager
def small_disk(folder, size_mib):
    """Mount a disk of that size on a new folder."""
    needs.root("to mount a small disk")
    folder.mkdir()
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size_mib}M", "small", folder], capture_output=True)
    if mounting.returncode:
        pytest.skip("This machine does not let root mount a disk.")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """Write to a file in the folder until its disk has no room at all, and return the file."""
    path = folder / "filler"
    with path.open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(2**16))
    assert shutil.disk_usage(folder).free < 2**22
    return path
