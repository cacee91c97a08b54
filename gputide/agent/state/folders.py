"""Measuring and deleting folders, whatever a task has done to them."""

import os
import shutil
import subprocess
from pathlib import Path

_BYTES_PER_MIB = 2**20
_MAX_REPORTABLE_MIB = 2**31 - 1


def restore_permissions(path: Path) -> None:
    """Make everything in a folder readable and writable for the agent again. Root does not need that."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True, check=False)


def remove_tree(path: Path) -> None:
    """Delete a folder or a file. Unlike shutil.rmtree, rm copes with folders nested deeper than Python's stack."""
    if path.exists():
        restore_permissions(path)
        subprocess.run(["rm", "-rf", path], capture_output=True, check=False)


def size_kib(path: Path) -> int:
    words = subprocess.run(["du", "-sk", path], capture_output=True, check=False).stdout.split()
    return int(words[0]) if words else 0


def free_mib(path: Path) -> int | None:
    try:
        free_bytes = shutil.disk_usage(path).free
    except OSError:
        return None
    return min(free_bytes // _BYTES_PER_MIB, _MAX_REPORTABLE_MIB)
