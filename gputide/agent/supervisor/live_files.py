"""Copying a running task's changed files for someone who wants to look at them, also those that are being written."""

import os
import stat
from collections.abc import Collection, Container
from contextlib import suppress
from pathlib import Path

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor.changed_files import Versions, walk
from gputide.agent.supervisor.results import Results
from gputide.agent.supervisor.safe_copy import copy_whole, fingerprint
from gputide.core.errors import InputError
from gputide.core.limits import MAX_FILES
from gputide.core.manifests import Entry, storable_time
from gputide.core.protocol import MAX_LISTED_LIVE_FILES


def copy(folder: AttemptFolder, before: Versions, staging: Path, wanted_names: Collection[str] | None) -> Results:
    """Copy the wanted files into `staging`, or all if that is None. Any other file is listed with no hash."""
    present_names = set()
    changed = {}
    for name, info in walk(folder.work):
        present_names.add(name)
        if stat.S_ISREG(info.st_mode) and before.get(name) != fingerprint(info):
            changed[name] = info

    def is_wanted(name: str) -> bool:
        return wanted_names is None or name in wanted_names

    names = sorted(changed, key=lambda name: (is_wanted(name), changed[name].st_mtime), reverse=True)
    most_names = MAX_FILES if wanted_names is None else MAX_LISTED_LIVE_FILES
    appended_inodes = state_files.read(folder.appended_inodes_file, set[int]) or set()
    results = Results(staging)
    for number, name in enumerate(names[:most_names]):
        info = changed[name]
        was_added = False
        if is_wanted(name):
            with suppress(InputError, OSError):
                was_added = _add_copy(results, folder, name, info, staging / str(number), appended_inodes)
        if not was_added:
            results.entries.append(Entry(name, size_bytes=info.st_size, modified_at=storable_time(info.st_mtime)))
    results.entries += [Entry(name, "deleted") for name in before if name not in present_names][:MAX_FILES]
    return results


def _add_copy(
    results: Results,
    folder: AttemptFolder,
    name: str,
    info: os.stat_result,
    target: Path,
    appended_inodes: Container[int],
) -> bool:
    """Take a whole version of a file if there is one, and otherwise the file as far as it goes."""
    is_whole = bool(
        copy_whole(folder.work, name, target, appended_inodes=appended_inodes)
        or copy_whole(folder.whole_copies, folder.whole_copy(name).name, target)
    )
    if not is_whole and not copy_whole(folder.work, name, target, appended_inodes={info.st_ino}):
        return False
    results.add(name, target, is_open=not is_whole)
    return True
