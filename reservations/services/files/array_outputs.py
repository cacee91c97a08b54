"""The files of an array's tasks in one folder, as a shared disk would have them. No bytes are copied."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from django.db.models import QuerySet

from gputide.core.limits import MAX_FILES
from reservations.models import Output, Task
from reservations.services.files import logs

_BATCH = 500


class _File(NamedTuple):
    array_index: int | None
    path: str
    sha256: str


def gather(locked_array: Task) -> None:
    array = locked_array
    outputs = Output.objects.filter(task__parent=array).order_by("task__array_index", "path")
    files = _files(outputs)
    of_the_whole = (
        _files(Output.objects.filter(task__parent=array.array_details.whole_array))
        if array.array_details.whole_array
        else []
    )
    again = {file.array_index for file in files}
    place = _layout([*files, *(file for file in of_the_whole if file.array_index not in again)])
    copies = list(outputs[:MAX_FILES])
    for output, file in zip(copies, files, strict=True):
        output.pk, output.task, output.path = None, array, place(file)
    Output.objects.bulk_create(copies, batch_size=_BATCH, ignore_conflicts=True)  # several may have the very same file
    if outputs.count() > MAX_FILES:
        logs.note(array, f"only the first {MAX_FILES:,} files are gathered here; each task has all of its own")


def _files(outputs: QuerySet[Output]) -> list[_File]:
    return [_File(*row) for row in outputs.values_list("task__array_index", "path", "sha256")[:MAX_FILES]]


def _layout(files: Sequence[_File]) -> Callable[[_File], str]:
    """Where tasks disagree about a name, each version goes under its index. If even that clashes, every file does."""

    def under_its_index(file: _File) -> str:
        return f"{file.array_index}/{file.path}"

    def merged(file: _File) -> str:
        return under_its_index(file) if len(versions[file.path]) > 1 else file.path

    versions = _versions(files, lambda file: file.path)
    placed = _versions(files, merged)
    folders = {str(folder) for path in placed for folder in PurePosixPath(path).parents}
    return (
        merged if folders.isdisjoint(placed) and all(len(found) == 1 for found in placed.values()) else under_its_index
    )


def _versions(files: Sequence[_File], place: Callable[[_File], str]) -> dict[str, set[str]]:
    versions = defaultdict(set)
    for file in files:
        versions[place(file)].add(file.sha256)
    return versions
