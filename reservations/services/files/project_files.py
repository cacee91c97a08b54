"""Reading what a task's inputs declare, for a request that does not say so itself as the CLI's does."""

import posixpath
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gputide.core import archives
from gputide.core.projects import commands, detection
from gputide.core.projects.detection import Project
from gputide.core.projects.folder import MAX_LOCK_BYTES, ProjectFolder
from reservations.models import Input, TaskProgram
from reservations.services.files import folders
from reservations.services.store.readers import Reader

_DECLARING_NAME = re.compile(
    r"[^/]*\.(toml|lock|cfg|in)|setup\.py|\.python-version|environment\.ya?ml|Pipfile"
    r"|([^/]*/)?[^/]*(requirements|constraints)[^/]*(/[^/]*)?"
)
_MAX_FILES = 100


def read(user_id: int, inputs: Sequence[Input], program: TaskProgram) -> Project:
    """Only the files with the usual names are looked at. If they name another one, this raises InputError."""
    named_files = {commands.read(program.command).script, program.install_from.partition("[")[0]}
    with tempfile.TemporaryDirectory() as scratch, Reader(user_id) as reader:
        for task_input in inputs:
            files = _small_files(reader, task_input, named_files)
            for _, (name, content) in zip(range(_MAX_FILES), files, strict=False):
                archives.make_way(Path(scratch), name).write_bytes(content)
        folder = ProjectFolder(Path(scratch))
        return detection.read(folder, program.command, install_from=program.install_from, python=program.python)


def _small_files(reader: Reader, task_input: Input, named_files: set[str]) -> Iterator[tuple[str, bytes]]:
    def is_wanted(name: str, size_bytes: int) -> bool:
        return size_bytes <= MAX_LOCK_BYTES and (name in named_files or bool(_DECLARING_NAME.fullmatch(name)))

    def in_folder(path: str) -> str:
        return posixpath.normpath(posixpath.join(task_input.path, path))

    upload = task_input.upload
    if not task_input.unpack:
        if is_wanted(task_input.path, upload.size_bytes):
            yield task_input.path, reader.read_whole(upload.sha256)
    elif upload.is_folder:
        for page in folders.read_pages(reader, upload):
            for entry in page:
                if entry.is_file and is_wanted(in_folder(entry.path), entry.size_bytes):
                    yield in_folder(entry.path), reader.read_whole(entry.sha256)
    else:
        with reader.open(upload.sha256) as archive:
            for member in archives.members(archive):
                if is_wanted(in_folder(member.path), member.size_bytes) and (file := member.open()):
                    yield in_folder(member.path), file.read()
