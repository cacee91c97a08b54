"""Making a task's links and folders on the user's machine. They take the place of no file and of no folder."""

from contextlib import suppress
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.layout import Layout, date_folders
from gputide.core.paths import inside, stays_in


def writable_path(folder: Path, name: str) -> Path:
    """Return the path of one of a task's files, and refuse it if it leads out of the folder or into `.git`."""
    path = inside(folder, name)
    real_parent = path.parent.resolve().relative_to(folder.resolve())
    if ".git" in str(real_parent).lower().split("/") and (folder / ".git").exists():
        raise InputError("A task may not write into your repository's .git.")
    return path


def may_link(folder: Path, name: str) -> bool:
    """Whether nothing but an earlier link is at this name. One that leaves the folder is the user's own, and stays."""
    path = folder / name
    return stays_in(folder, path) if path.is_symlink() else not path.exists()


def apply(layout: Layout, folder: Path) -> dict[str, str]:
    """Return the reason for each link that was not made."""
    made_folders = {}
    for name, modified_at in layout.folders.items():
        with suppress(InputError, OSError):  # A file is in the way. The task's files in that folder are reported.
            writable_path(folder, name).mkdir(parents=True, exist_ok=True)
            made_folders[name] = modified_at

    problem_by_link = {}
    for name, target in layout.links.items():
        try:
            _make_link(folder, name, target)
        except (InputError, OSError) as error:
            problem_by_link[name] = str(error)
    # Only now is it known where each link leads, since one may go through another.
    for name in layout.links.keys() - problem_by_link.keys():
        if not stays_in(folder, folder / name):
            (folder / name).unlink()
            problem_by_link[name] = "It is a link that leaves the folder."

    with suppress(InputError, OSError):
        date_folders(made_folders, folder)
    return problem_by_link


def _make_link(folder: Path, name: str, target: str) -> None:
    path = writable_path(folder, name)
    if not may_link(folder, name):
        raise InputError("It is a link, and a file or a folder of yours has its name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
