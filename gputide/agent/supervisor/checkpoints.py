"""Keeping the last whole version of each file that a resumable task saves.

Most programs save by overwriting their checkpoint in place, so a stop in mid-save leaves neither the old version nor
the new. The supervisor therefore copies a file aside whenever the task has finished writing it.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf

import psutil
from inotify_simple import INotify, flags

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import changed_files, open_files, safe_copy
from gputide.agent.supervisor.open_files import OpenFile
from gputide.agent.supervisor.torn_folders import series_of
from gputide.core.limits import MAX_FILES

_WATCH_FLAGS = flags.CLOSE_WRITE | flags.CREATE | flags.MOVED_TO | flags.ONLYDIR | flags.DONT_FOLLOW
# Most files are written once and never again, so few new files are worth a copy.
_MAX_COPIES_OF_NEW_FILES = 16
_MAX_COPIES_OF_REWRITTEN_FILES = 256
_MAX_KNOWN_NAMES = 2 * MAX_FILES
# A file that is saved without pause is being copied for no more than a twentieth of the time.
_WAIT_SECONDS_PER_SECOND_OF_COPYING = 20
_APPEND_CHECK_SECONDS = 2


@dataclass
class _CopyPool:
    """The files of one kind that have a copy."""

    max_copies: int
    next_copy_at: dict[str, float] = field(default_factory=dict)
    """When each file may be copied again. The file with the oldest copy comes first."""


class CheckpointKeeper(threading.Thread):
    """Watches a task's folder and makes the copies. Create it before the task starts, and start it afterwards."""

    def __init__(self, folder: AttemptFolder, list_processes: Callable[[], list[psutil.Process]]) -> None:
        super().__init__(daemon=True)
        self._folder = folder
        self._list_processes = list_processes
        self._inotify = INotify()
        self._prefix_by_watch: dict[int, str] = {}

        existing_files = dict(changed_files.walk(folder.work))
        self._known_names = set(existing_files)
        self._last_size_by_series: dict[str, int] = {}
        for name in sorted(existing_files, key=lambda name: existing_files[name].st_mtime_ns):
            self._last_size_by_series[series_of(name)] = existing_files[name].st_size
        self._last_copied_name_by_series: dict[str, str] = {}

        self._new_files = _CopyPool(_MAX_COPIES_OF_NEW_FILES)
        self._rewritten_files = _CopyPool(_MAX_COPIES_OF_REWRITTEN_FILES)
        self._appended_inodes: set[int] = set()
        self._next_append_check_at = 0.0
        self._open_at_signal_by_inode: dict[int, OpenFile] = {}
        folder.whole_copies.mkdir(exist_ok=True)
        self._watch_tree("")

    def record_open_at_signal(self, files: Iterable[OpenFile]) -> None:
        """Remember the files that are open as a signal is sent.

        Afterwards, a file that was closed by its writer's death looks like any other. If a file has several writers,
        one that dies counts.
        """
        for file in sorted(files, key=lambda file: file.writer_dies):
            self._open_at_signal_by_inode[file.info.st_ino] = file

    def find_half_written(self) -> dict[str, str]:
        """Map each half-written file to the last whole file of its series, or to "". The task must be gone."""
        if not self._open_at_signal_by_inode:
            return {}
        half_written = {}
        for name, info in changed_files.walk(self._folder.work):
            if not self._is_whole(name, info):
                half_written[name] = self._last_copied_name_by_series.get(series_of(name), "")
        return half_written

    def run(self) -> None:
        while True:
            written_names = self._wait_for_written_files()
            rewritten_names = [name for name in written_names if name in self._known_names]
            new_names = [name for name in written_names if name not in self._known_names]
            for name in rewritten_names:
                self._copy_aside(name, self._rewritten_files)
            for name in new_names[-_MAX_COPIES_OF_NEW_FILES:]:
                self._copy_aside(name, self._new_files)
            if len(self._known_names) < _MAX_KNOWN_NAMES:
                self._known_names.update(new_names)
            self._record_appended_files()

    def _wait_for_written_files(self) -> list[str]:
        """Return the files that the task has finished writing, in order and without repeats."""
        names = []
        for event in self._inotify.read(timeout=1000 * _APPEND_CHECK_SECONDS):
            name = self._prefix_by_watch.get(event.wd, "") + event.name
            if event.mask & flags.ISDIR:
                names += self._watch_tree(f"{name}/")
            elif event.mask & flags.CLOSE_WRITE:
                names.append(name)
            elif event.mask & flags.MOVED_TO:
                # A rename has replaced the file with a version that was never copied, so the copy is out of date.
                self._folder.whole_copy(name).unlink(missing_ok=True)
        return list(dict.fromkeys(names))

    def _record_appended_files(self) -> None:
        """Tell the agent which files are only appended to. It needs to know that for its snapshots."""
        if time.monotonic() < self._next_append_check_at:
            return
        self._next_append_check_at = time.monotonic() + _APPEND_CHECK_SECONDS
        with suppress(OSError, psutil.Error):
            inodes = open_files.appended_inodes(self._list_processes())
            if inodes != self._appended_inodes:
                state_files.write(self._folder.appended_inodes_file, inodes, durable=False)
                self._appended_inodes = inodes

    def _watch_tree(self, top_prefix: str) -> list[str]:
        """Watch a folder and those below it, and return the files that are in them already."""
        names = []
        pending_prefixes = [top_prefix]
        while pending_prefixes and len(self._prefix_by_watch) < MAX_FILES:
            prefix = pending_prefixes.pop()
            path = self._folder.work / prefix
            with suppress(OSError):
                watch = self._inotify.add_watch(path, _WATCH_FLAGS)
                self._prefix_by_watch[watch] = prefix
                for entry in os.scandir(path):
                    if entry.is_dir(follow_symlinks=False):
                        pending_prefixes.append(f"{prefix}{entry.name}/")
                    else:
                        names.append(prefix + entry.name)
        return names

    def _copy_aside(self, name: str, pool: _CopyPool) -> None:
        began_at = time.monotonic()
        if began_at < pool.next_copy_at.get(name, 0):
            return
        target = self._folder.whole_copy(name)
        info = safe_copy.copy_whole(self._folder.work, name, target, is_wanted=partial(self._is_whole, name))
        if info is None:
            return

        series = series_of(name)
        self._last_size_by_series[series] = info.st_size
        self._last_copied_name_by_series[series] = name

        self._new_files.next_copy_at.pop(name, None)
        self._rewritten_files.next_copy_at.pop(name, None)
        copying_seconds = time.monotonic() - began_at
        pool.next_copy_at[name] = began_at + _WAIT_SECONDS_PER_SECOND_OF_COPYING * copying_seconds
        if len(pool.next_copy_at) > pool.max_copies:
            oldest_name = next(iter(pool.next_copy_at))
            del pool.next_copy_at[oldest_name]
            self._folder.whole_copy(oldest_name).unlink(missing_ok=True)

    def _is_whole(self, name: str, info: os.stat_result) -> bool:
        at_signal = self._open_at_signal_by_inode.get(info.st_ino)
        if at_signal is None:
            return True
        is_unchanged = safe_copy.fingerprint(info) == safe_copy.fingerprint(at_signal.info)
        if at_signal.writer_dies and is_unchanged:
            return False
        # The writer handled the signal, and may have finished the file or abandoned it. Checkpoints rarely shrink, so
        # the size decides. A file with no earlier one to compare with is not trusted.
        return info.st_size >= self._last_size_by_series.get(series_of(name), inf)
