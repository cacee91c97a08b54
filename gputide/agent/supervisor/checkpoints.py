"""The last whole version of each file that a resumable task saves.

Most programs save by overwriting their checkpoint in place, so a stop in mid-save leaves neither the old version nor
the new. The supervisor therefore copies a file aside whenever the task has finished writing it.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf

import psutil
from inotify_simple import INotify, flags

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import changed_files, open_files, safe_copy
from gputide.agent.supervisor.open_files import OpenFile
from gputide.core.limits import MAX_FILES

_WATCHED = flags.CLOSE_WRITE | flags.CREATE | flags.MOVED_TO | flags.ONLYDIR | flags.DONT_FOLLOW
# Most files are written once and never again, so few of those are worth a copy.
_MAX_COPIES = {"new": 16, "rewritten": 256}
# A file that is saved without pause is copied for no more than a twentieth of the time.
_REST_FOR_EACH_SECOND = 20
_LOOK_EVERY_SECONDS = 2


class Keeper(threading.Thread):
    def __init__(self, folder: AttemptFolder, members: Callable[[], list[psutil.Process]]) -> None:
        """Make it before the task starts, and start it afterwards."""
        super().__init__(daemon=True)
        self._folder, self._members, self._events = folder, members, INotify()
        self._prefixes: dict[int, str] = {}
        present = changed_files.manifest(folder.work)
        self._seen = set(present)
        self._usual_bytes = {
            changed_files.series(name): present[name][0] for name in sorted(present, key=lambda name: present[name][1])
        }
        self._latest: dict[str, str] = {}
        self._appended: set[int] = set()
        self._next_look = 0.0
        self._copied: dict[str, dict[str, float]] = {tier: {} for tier in _MAX_COPIES}
        self._suspects: dict[int, OpenFile] = {}
        folder.whole.mkdir(exist_ok=True)
        self._watch("")

    def suspect(self, files: Iterable[OpenFile]) -> None:
        """These are open as a signal comes. A file that is closed by its writer's death looks like any other."""
        for file in sorted(files, key=lambda file: file.doomed):
            self._suspects[file.info.st_ino] = file

    def half_written(self) -> dict[str, str]:
        """Once the task is gone. With each name comes that of the last whole file of its series, if there was one."""
        files = changed_files.walk(self._folder.work, []) if self._suspects else ()
        return {
            name: self._latest.get(changed_files.series(name), "")
            for name, info in files
            if not self._is_whole(name, info)
        }

    def run(self) -> None:
        while True:
            written: dict[str, None] = {}
            for event in self._events.read(timeout=1000 * _LOOK_EVERY_SECONDS):
                name = self._prefixes.get(event.wd, "") + event.name
                if event.mask & flags.ISDIR:
                    written |= dict.fromkeys(self._watch(f"{name}/"))
                elif event.mask & flags.CLOSE_WRITE:
                    written[name] = None
                elif event.mask & flags.MOVED_TO:  # the copy is now older than a version that was never seen
                    self._folder.whole_copy(name).unlink(missing_ok=True)
            new = [name for name in written if name not in self._seen]
            for name in [*(name for name in written if name in self._seen), *new[-_MAX_COPIES["new"] :]]:
                self._keep(name, "rewritten" if name in self._seen else "new")
            if len(self._seen) < 2 * MAX_FILES:
                self._seen.update(new)
            self._note_appended()

    def _note_appended(self) -> None:
        """For the agent's snapshots."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_EVERY_SECONDS
            with suppress(OSError, psutil.Error):
                if (inodes := open_files.appended_inodes(self._members())) != self._appended:
                    state_files.write(self._folder.appended_file, inodes, durable=False)
                    self._appended = inodes

    def _watch(self, prefix: str) -> list[str]:
        """Return the files that are there already."""
        files, pending = [], [prefix]
        while pending and len(self._prefixes) < MAX_FILES:
            prefix = pending.pop()
            with suppress(OSError):
                self._prefixes[self._events.add_watch(self._folder.work / prefix, _WATCHED)] = prefix
                for entry in os.scandir(self._folder.work / prefix):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{prefix}{entry.name}/")
                    else:
                        files.append(prefix + entry.name)
        return files

    def _keep(self, name: str, tier: str) -> None:
        began, rests = time.monotonic(), self._copied[tier]
        if began < rests.get(name, 0):
            return
        info = safe_copy.copy_whole(
            self._folder.work, name, self._folder.whole_copy(name), partial(self._is_whole, name)
        )
        if info is None:
            return
        self._usual_bytes[changed_files.series(name)] = info.st_size
        self._latest[changed_files.series(name)] = name
        for copied in self._copied.values():
            copied.pop(name, None)
        rests[name] = began + _REST_FOR_EACH_SECOND * (time.monotonic() - began)
        if len(rests) > _MAX_COPIES[tier]:
            del rests[oldest := next(iter(rests))]
            self._folder.whole_copy(oldest).unlink(missing_ok=True)

    def _is_whole(self, name: str, info: os.stat_result) -> bool:
        if (suspect := self._suspects.get(info.st_ino)) is None:
            return True
        if suspect.doomed and safe_copy.fingerprint(info) == safe_copy.fingerprint(suspect.info):
            return False
        # Its writer handled the signal, and may have finished the file or dropped it. Checkpoints rarely shrink, and
        # with nothing to compare it with, it is not trusted.
        return info.st_size >= self._usual_bytes.get(changed_files.series(name), inf)
