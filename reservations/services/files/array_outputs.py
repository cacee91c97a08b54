"""Gathering the files of an array's tasks in one folder, as a shared disk would have them. No bytes are copied."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from django.db.models import QuerySet

from gputide.core.limits import MAX_FILES
from reservations.models import Output, Task
from reservations.services.base import locks

_ROWS_PER_INSERT = 200


class _File(NamedTuple):
    array_index: int | None
    path: str
    sha256: str

    @property
    def path_under_index(self) -> str:
        return f"{self.array_index}/{self.path}"


def gather(array: Task) -> bool:
    """Give an array an `Output` row for each file of its tasks, and return False if they were too many for that.

    Call this outside any transaction. It may safely run twice.
    """
    outputs = Output.objects.filter(task__parent=array).order_by("task__array_index", "path")
    files = _list_files(outputs)
    gathered_path = _choose_layout(files + _files_not_run_again(array, files))
    copies = list(outputs[:MAX_FILES])
    for copy, file in zip(copies, files, strict=True):
        copy.pk = None
        copy.task = array
        copy.path = gathered_path(file)
    for first in range(0, len(copies), _ROWS_PER_INSERT):
        with locks.brief_transaction():
            # Conflicts are ignored, because several tasks may have the very same file.
            Output.objects.bulk_create(copies[first : first + _ROWS_PER_INSERT], ignore_conflicts=True)
    return outputs.count() <= MAX_FILES


def _list_files(outputs: QuerySet[Output]) -> list[_File]:
    return [_File(*values) for values in outputs.values_list("task__array_index", "path", "sha256")[:MAX_FILES]]


def _files_not_run_again(array: Task, own_files: Sequence[_File]) -> list[_File]:
    """If an array runs a part of another again, return the files of the rest, so that both are laid out alike."""
    whole_array = array.array_details.whole_array
    if not whole_array:
        return []
    indices_run_again = {file.array_index for file in own_files}
    earlier_files = _list_files(Output.objects.filter(task__parent=whole_array))
    return [file for file in earlier_files if file.array_index not in indices_run_again]


def _choose_layout(files: Sequence[_File]) -> Callable[[_File], str]:
    """Return a function that gives each file's path in the gathered folder.

    A file keeps its path, unless tasks have different contents at that path. Then each version goes in a folder that
    is named after its task's index. If even that leads to a clash, every file goes in such a folder.
    """
    hashes_by_own_path = _hashes_by_path(files, lambda file: file.path)

    def merged_path(file: _File) -> str:
        has_several_versions = len(hashes_by_own_path[file.path]) > 1
        return file.path_under_index if has_several_versions else file.path

    if _has_clash(_hashes_by_path(files, merged_path)):
        return lambda file: file.path_under_index
    return merged_path


def _hashes_by_path(files: Sequence[_File], path_of: Callable[[_File], str]) -> dict[str, set[str]]:
    hashes = defaultdict(set)
    for file in files:
        hashes[path_of(file)].add(file.sha256)
    return hashes


def _has_clash(hashes_by_path: dict[str, set[str]]) -> bool:
    """Return whether any path would have two different contents, or would be both a file and a folder."""
    for path, hashes in hashes_by_path.items():
        if len(hashes) > 1:
            return True
        if any(str(folder) in hashes_by_path for folder in PurePosixPath(path).parents):
            return True
    return False
