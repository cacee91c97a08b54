"""Reading the links and the folders that are in a task's folder."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from gputide.core.errors import InputError
from gputide.core.layout import Layout, check_link, destination
from gputide.core.limits import MAX_FILES, MAX_PATH_BYTES
from gputide.core.manifests import storable_time
from gputide.core.paths import clean_path, stays_in


def read(folder: Path, path_for_task: str = "") -> Layout:
    """Return all folders, and the links that stay inside. `path_for_task` is where the task itself sees `folder`."""
    layout = Layout()
    for name, entry in islice(_folders_and_links(folder), MAX_FILES):
        with suppress(InputError, OSError):
            if entry.is_symlink():
                layout.links[name] = _read_target(folder, name, path_for_task)
            else:
                layout.folders[name] = storable_time(entry.stat(follow_symlinks=False).st_mtime)
    return layout


def changed_since(before: Layout, now: Layout) -> Layout:
    return Layout(
        folders={name: time for name, time in now.folders.items() if before.folders.get(name) != time},
        links={name: target for name, target in now.links.items() if before.links.get(name) != target},
    )


def without(layout: Layout, folder_prefixes: Collection[str]) -> Layout:
    """Leave out these folders, all that is in them, and the links that lead into them."""

    def is_kept(name: str) -> bool:
        return not f"{name}/".startswith(tuple(folder_prefixes))

    return Layout(
        folders={name: time for name, time in layout.folders.items() if is_kept(name)},
        links={name: to for name, to in layout.links.items() if is_kept(name) and is_kept(destination(name, to))},
        torn_folders=layout.torn_folders,
    )


def date_back(folder: Path, modified_at: float) -> None:
    """Give everything in a folder one time. Nothing may be running in it."""
    for parent, folder_names, file_names in os.walk(folder):
        for name in (*folder_names, *file_names):
            os.utime(Path(parent, name), (modified_at, modified_at), follow_symlinks=False)


def _folders_and_links(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    pending_prefixes = [""]
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        with suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if not is_folder and not entry.is_symlink():
                    continue
                with suppress(InputError):
                    name = clean_path(prefix + entry.name)
                    if is_folder:
                        pending_prefixes.append(f"{name}/")
                    yield name, entry


def _read_target(folder: Path, name: str, path_for_task: str) -> str:
    """An absolute target inside the task's folder is made relative, since the folder's path differs elsewhere."""
    link = folder / name
    target = PurePosixPath(link.readlink())
    if path_for_task and target.is_relative_to(path_for_task):
        target = PurePosixPath(os.path.relpath(target, PurePosixPath(path_for_task, name).parent))
    check_link(name, str(target))
    if (
        len(os.fsencode(target)) > MAX_PATH_BYTES
        or not str(target).isprintable()
        or not stays_in(folder, link.parent / target)
    ):
        raise InputError("The link leaves the task's folder, or has an odd target.")
    return str(target)
