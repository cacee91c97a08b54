"""Finding the checkpoint folders that a task had only begun to write.

A save often makes a new folder and writes several files into it, one after the other. Between two of them, no file is
open and each is whole, so only the folder's earlier siblings show that something is missing.
"""

import os
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

# A folder that has been written to for longer than this holds a whole run, and not one save. So if a folder is ever
# taken for torn by mistake, no more work than this is done again.
_LONGEST_SAVE_SECONDS = 600


@dataclass
class _Contents:
    file_kinds: Counter[str] = field(default_factory=Counter)
    """How many files of each series the folder has."""
    times: list[float] = field(default_factory=list)
    is_changed: bool = False


def series_of(name: str) -> str:
    """Return a key that is the same for names that succeed each other, such as epoch6.pt and epoch7.pt."""
    return re.sub(r"[\d.]*\d", "#", name)


def find(
    root: Path, time_by_file: Mapping[str, float], changed: Collection[str], unfinished: Collection[str] = ()
) -> list[str]:
    """Return the torn folders, each with a slash at its end. The `unfinished` files count as missing."""
    contents_by_folder = _list_folders(time_by_file, changed, unfinished)
    siblings_by_parent = defaultdict(list)
    for folder in contents_by_folder:
        siblings_by_parent[folder.parent].append(folder)

    torn = []
    for siblings in siblings_by_parent.values():
        *earlier, newest = sorted(siblings, key=lambda folder: _age_order(folder, contents_by_folder[folder]))
        contents = contents_by_folder[newest]
        model = _find_model(newest, earlier, contents_by_folder)
        lacks_files = model is not None and contents.file_kinds < model
        if contents.is_changed and lacks_files and _writing_seconds(root / newest, contents) < _LONGEST_SAVE_SECONDS:
            torn.append(f"{newest}/")
    return torn


def find_only_begun(root: Path, folders: Collection[str]) -> list[str]:
    """Return the numbered folders that are still empty, each with a slash at its end."""
    numbered = [name for name in folders if re.search(r"\d", PurePosixPath(name).name)]
    return [f"{name}/" for name in numbered if not any(file_names for _, _, file_names in os.walk(root / name))]


def _list_folders(
    time_by_file: Mapping[str, float], changed: Collection[str], unfinished: Collection[str]
) -> dict[PurePosixPath, _Contents]:
    contents_by_folder: dict[PurePosixPath, _Contents] = defaultdict(_Contents)
    for name, modified_at in time_by_file.items():
        parts = name.split("/")
        for depth in range(1, len(parts)):
            contents = contents_by_folder[PurePosixPath(*parts[:depth])]
            contents.times.append(modified_at)
            contents.is_changed |= name in changed
            if name not in unfinished:
                contents.file_kinds[series_of("/".join(parts[depth:]))] += 1
    return contents_by_folder


def _age_order(folder: PurePosixPath, contents: _Contents) -> tuple[float, int, str]:
    """Of two folders that were written in the same tick of the clock, the one with the higher number is newer."""
    return max(contents.times), len(folder.name), folder.name


def _find_model(
    newest: PurePosixPath, earlier: list[PurePosixPath], contents_by_folder: Mapping[PurePosixPath, _Contents]
) -> Counter[str] | None:
    """Return the files that the newest folder should have.

    They are those of the last folder with a name like its own, or else those that the last two folders agree on.
    """
    same_series = [folder for folder in earlier if series_of(folder.name) == series_of(newest.name)]
    if same_series:
        return contents_by_folder[same_series[-1]].file_kinds
    last_two = [contents_by_folder[folder] for folder in earlier[-2:]]
    # A folder such as `best` is rewritten beside the numbered ones, and may well have fewer files than they do.
    are_numbered = len({series_of(folder.name) for folder in earlier[-2:]}) == 1
    if len(last_two) == 2 and not are_numbered and last_two[0].file_kinds == last_two[1].file_kinds:
        return last_two[0].file_kinds
    return None


def _writing_seconds(path: Path, contents: _Contents) -> float:
    """Return the time from a folder's making to its last write. Python cannot ask Linux when a folder was made."""
    birth = subprocess.run(["stat", "--format=%W", "--", path], capture_output=True, text=True, check=False).stdout
    made_at = int(birth) if birth.strip().isdecimal() and int(birth) else min(contents.times)
    return max(contents.times) - min(made_at, *contents.times)
