"""Finding the files that a task has changed in its folder."""

import os
import re
import stat
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import torn_folders
from gputide.agent.supervisor.results import Results
from gputide.agent.supervisor.safe_copy import Fingerprint, copy_whole, fingerprint
from gputide.agent.supervisor.torn_folders import series_of
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES
from gputide.core.manifests import HALF_WRITTEN, Entry
from gputide.core.paths import clean_path, stays_in

Versions = dict[str, Fingerprint]
"""The version of each file in a folder, by its name."""
UNKNOWN_VERSION: Fingerprint = (0, 0, 0)
"""A fingerprint that matches no file, so the file is sent again."""

_CHECKPOINT_FOLDER = re.compile(r"(?i)(.*/)?(checkpoint|ckpt)[^/]*\d/")
_SET_ASIDE_NOTE = f"so it is in {HALF_WRITTEN}/. If it is a log, open it for appending"


class Substitute(NamedTuple):
    """What to return in place of one of the task's files: the content of `path`, under `name`."""

    name: str
    path: Path


def read_versions(folder: Path) -> Versions:
    return {name: fingerprint(info) for name, info in walk(folder)}


def collect(
    folder: Path, before: Versions, substitutes: Mapping[str, Substitute] | None = None, links: Container[str] = ()
) -> Results:
    """Collect the files that are new or changed since `before`. The task's processes must be gone.

    `links` are those that the layout has. One that leads to a file also comes as a copy, such as for a ZIP.
    """
    results = Results(folder)
    for name, info in walk(folder, notes=results.all_notes):
        try:
            if substitutes and name in substitutes and stat.S_ISREG(info.st_mode):
                substitute = substitutes[name]
                results.add(substitute.name, substitute.path)
            elif name in links and not (stays_in(folder, folder / name) and (folder / name).is_file()):
                continue
            elif before.get(name) != fingerprint(info):
                results.add(name, _resolve_regular_file(folder, name, info))
        except InputError as error:
            results.note_unreturned(name, error)
        except OSError as error:
            results.note_unreturned(name, f"it cannot be read ({error.strerror})")
    return results


def collect_to_resume(
    folder: AttemptFolder, before: Versions, half_written: Mapping[str, str], links: Container[str] = ()
) -> Results:
    """Collect a resumable task's changes, deletions included. No half-written file is returned under its own name.

    `half_written` maps each such file to the last whole file of its series.
    """
    current = read_versions(folder.work)
    interrupted = [name for name in half_written if before.get(name) != current.get(name)]
    with_copy = [name for name in interrupted if folder.whole_copy(name).exists()]
    without_copy = [name for name in interrupted if name not in with_copy]
    torn = _checkpoint_folders_of(without_copy)
    if folder.read_status().is_cut_short:
        torn.update(_find_torn_folders(folder.work, before, current, unfinished=without_copy))
    in_broken_checkpoints = {name for name in current if name.startswith(tuple(torn))}
    set_aside = [*without_copy, *in_broken_checkpoints]

    substitutes = {name: Substitute(name, folder.whole_copy(name)) for name in with_copy}
    for name in set_aside:
        substitutes[name] = Substitute(f"{HALF_WRITTEN}/{name}", folder.work / name)
    results = collect(folder.work, before, substitutes, links)
    results.torn_folders = sorted(torn)

    notes = [f"{shown(name)} was being written at the stop, so its last whole version is kept" for name in with_copy]
    notes += [f"{shown(name)} was being written at the stop, {_SET_ASIDE_NOTE}" for name in without_copy]
    notes += [f"{shown(name)} was not whole at the stop, so it is in {HALF_WRITTEN}/" for name in sorted(torn)]
    results.all_notes = notes + results.all_notes

    # A program may delete epoch6.pt and then begin epoch7.pt. If that is not finished, epoch6.pt is still needed.
    predecessors = {half_written[name] for name in without_copy}
    for name in predecessors - current.keys():
        with suppress(InputError, FileNotFoundError):
            results.add(name, folder.whole_copy(name))

    incomplete_series = {series_of(name) for name in set_aside + results.unreturned_names}
    deleted = []
    for name in before:
        is_gone_and_not_needed = name not in current and series_of(name) not in incomplete_series
        if name in in_broken_checkpoints or is_gone_and_not_needed:
            deleted.append(name)
    deletions = [Entry(name, "deleted") for name in deleted[:MAX_FILES]]
    results.entries = deletions + results.entries
    return results


def _checkpoint_folders_of(names: Iterable[str]) -> set[str]:
    """Trainers resume from the last folder with a name like checkpoint-500, so that must be whole or not be there."""
    return {match[0] for name in names if (match := _CHECKPOINT_FOLDER.match(name))}


def find_torn_after_crash(work: Path, before: Versions) -> list[str]:
    """Return the checkpoint folders that are not whole, for a task whose files nothing has watched."""
    return [name.removesuffix("/") for name in _find_torn_folders(work, before, read_versions(work), unfinished=())]


def _find_torn_folders(work: Path, before: Versions, current: Versions, unfinished: Iterable[str]) -> list[str]:
    time_by_file = {name: modified_ns / 1e9 for name, (_, modified_ns, _) in current.items()}
    changed = {name for name, version in current.items() if before.get(name) != version}
    return torn_folders.find(work, time_by_file, changed, set(unfinished))


def snapshot(folder: AttemptFolder, before: Versions, staging: Path) -> tuple[Results, Versions]:
    """Copy whole versions of a running task's new and changed files into `staging`.

    Return them, and the versions that apply once the server has them. Most deletions wait for the task's end, since the
    file that replaces a deleted one may not be whole yet.
    """
    appended_inodes = state_files.read(folder.appended_inodes_file, set[int]) or set()
    info_by_name = dict(walk(folder.work))
    changed = {name: info for name, info in info_by_name.items() if before.get(name) != fingerprint(info)}
    # Files that are appended to are copied last. Otherwise a checkpoint could count results that their copy lacks.
    names = sorted(changed, key=lambda name: changed[name].st_ino in appended_inodes)
    copies: dict[str, tuple[Path, Fingerprint]] = {}
    for number, name in enumerate(names):
        copy = staging / str(number)
        if info := copy_whole(folder.work, name, copy, appended_inodes=appended_inodes):
            copies[name] = copy, fingerprint(info)
        elif copy_whole(folder.whole_copies, folder.whole_copy(name).name, copy):
            copies[name] = copy, UNKNOWN_VERSION

    current = {name: fingerprint(info) for name, info in info_by_name.items()}
    being_written = [name for name, info in changed.items() if name not in copies and stat.S_ISREG(info.st_mode)]
    results = Results(staging, torn_folders=_find_torn_folders(folder.work, before, current, unfinished=being_written))
    after = before.copy()
    for name, (copy, version) in copies.items():
        if not name.startswith(tuple(results.torn_folders)):
            after[name] = version
            results.add(name, copy)
    for name in _find_succeeded(after, current):
        del after[name]
        results.entries.append(Entry(name, "deleted"))
    return results, after


def _find_succeeded(saved: Versions, current: Versions) -> list[str]:
    """Return the deleted files of which a newer one in the same series is saved, as when checkpoints are rotated."""
    deleted = [name for name in saved if name not in current]
    if not deleted:
        return []
    newest_ns_by_series: dict[str, int] = {}
    for name, (_, modified_ns, _) in current.items():
        if saved.get(name) == current[name]:
            series = series_of(name)
            newest_ns_by_series[series] = max(modified_ns, newest_ns_by_series.get(series, 0))
    succeeded = []
    for name in deleted:
        _, modified_ns, _ = saved[name]
        if newest_ns_by_series.get(series_of(name), 0) > modified_ns:
            succeeded.append(name)
    return succeeded


def walk(folder: Path, notes: list[str] | None = None) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of everything but folders. For each name that is not allowed, `notes` gets a line.

    Links are never followed, and what a running task deletes meanwhile is skipped.
    """
    pending_prefixes = [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        with suppress(FileNotFoundError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                try:
                    name = clean_path(prefix + entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        pending_prefixes.append(f"{name}/")
                    else:
                        yield name, entry.stat(follow_symlinks=False)
                except InputError as error:
                    if notes is not None:
                        notes.append(f"{error} It was not returned.")
                except FileNotFoundError:
                    continue


def _resolve_regular_file(folder: Path, name: str, info: os.stat_result) -> Path:
    """Return the path of the file, or of the file inside the folder that it links to."""
    path = folder / name
    if stat.S_ISLNK(info.st_mode):
        if not stays_in(folder, path):
            raise InputError("it is a link that leaves the task's folder")
        if not path.is_file():
            raise InputError("it is a link, and not to a file")
        return path.resolve()
    if not stat.S_ISREG(info.st_mode):
        raise InputError("it is not a regular file")
    return path
