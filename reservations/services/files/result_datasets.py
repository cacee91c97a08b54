"""Making a folder for a data set from a task's results. No bytes are copied."""

from contextlib import suppress
from pathlib import PurePosixPath

from msgspec.structs import replace

from gputide.core.errors import InputError, shown
from gputide.core.layout import check_link
from gputide.core.manifests import Entry
from gputide.core.paths import clean_path
from reservations.models import Task, Upload
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.files import folders, outputs


def as_folder(task: Task, subfolder: str = ".") -> Upload:
    """Return an upload with the results of an ended task, or with those in one of its folders."""
    if not task.final:
        raise Conflict("not_final", "The task has not ended, so its results may still change.")
    try:
        root = PurePosixPath(clean_path(subfolder))
    except InputError as error:
        raise Invalid("path", str(error)) from None
    # A link comes after the copy of the file that it leads to, and replaces it unless it would leave the folder.
    entry_by_path: dict[str, Entry] = {}
    for entry in outputs.whole_files_and_layout(task):
        if root in PurePosixPath(entry.path).parents:
            path = str(PurePosixPath(entry.path).relative_to(root))
            with suppress(InputError):
                if entry.kind == "link":
                    check_link(path, entry.target)
                entry_by_path[path] = replace(entry, path=path, modified_at=0)
    if task.outputs.filter(path=str(root)).exists():
        raise Invalid("path", f"{shown(str(root))} is a file. Name a folder of the results, or none for all of them.")
    if not any(entry.is_file for entry in entry_by_path.values()):
        place = "" if str(root) == "." else f" in a folder {shown(str(root))}"
        raise Invalid("path" if place else "task", f"The task has no results{place}.")
    return folders.store_manifest(task.user, entry_by_path.values())
