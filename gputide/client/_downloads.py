"""Downloading a task's files without overwriting anyone's work."""

import hashlib
import io
import json
import os
import secrets
import stat
import tarfile
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_state_path

from gputide.client import _local_layout
from gputide.client._api import Api, Json, path_segment
from gputide.client._uploads import OnProgress
from gputide.core import changes
from gputide.core.errors import GputideError, InputError
from gputide.core.http import Rejected
from gputide.core.layout import Layout
from gputide.core.paths import inside

_OUTPUTS_PER_PAGE = 1000
_MAX_FILES_FETCHED_SINGLY = 20
_READ_BYTES = 512 * 1024
_TAR_BUFFER_BYTES = 64 * 1024
_MAX_STEM_CHARACTERS = 50
_MAX_SUFFIX_CHARACTERS = 10


@dataclass(frozen=True)
class Saved:
    """One of a task's files, and where it was saved."""

    path: str
    size_bytes: int
    saved_as: Path | None
    """It has another name than `path` if a different local file has that name. It is None if it was not written."""
    problem: str = ""
    """Why the file was not written."""


@dataclass
class SentFolder:
    """A local record of the folder that a task was submitted from."""

    folder: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file as it was sent or last fetched. A download may replace a file that still has it."""

    @classmethod
    def load(cls, task_id: str) -> "SentFolder":
        """Return the task's record, or an empty one if it cannot be read."""
        try:
            return cls(**json.loads(_record_path(task_id).read_text()))
        except (OSError, ValueError, TypeError):
            return cls()

    def save(self, task_id: str) -> None:
        path = _record_path(task_id)
        # Failing to save is harmless: without the record, a download never replaces a local file.
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(json.dumps(asdict(self)))


def _record_path(task_id: str) -> Path:
    return user_state_path("gputide") / "sent" / f"{path_segment(task_id)}.json"


def download_outputs(api: Api, task_id: str, folder: Path, on_progress: OnProgress) -> list[Saved]:
    """Save a task's outputs in a folder.

    A local file is replaced only if it is still as it was sent. Otherwise the task's version is put beside it.
    """
    sent_folder = SentFolder.load(task_id)
    route = f"tasks/{path_segment(task_id)}/outputs"
    outputs = {output["path"]: output for output in api.each(f"{route}/", limit=_OUTPUTS_PER_PAGE)}

    results: dict[str, Saved] = {}
    missing: dict[str, Json] = {}
    layout = _fetch_layout(api, task_id)
    for name, output in outputs.items():
        if name in layout.links and _local_layout.may_link(folder, name):
            continue  # The link takes the place of this copy.
        if result := _result_without_fetching(folder, output):
            results[name] = result
        else:
            missing[name] = output

    progress = _Progress(on_progress, total_bytes=_total_bytes(missing))
    for name, content in _fetch(api, route, missing=missing, outputs=outputs):
        output = outputs[name]
        try:
            saved_as = _write_output(
                output,
                progress.track(content),
                folder=folder,
                task_id=task_id,
                replaceable_hash=sent_folder.hashes.get(name),
            )
            results[name] = Saved(name, output["size_bytes"], saved_as)
        except (InputError, NotADirectoryError, FileExistsError) as error:
            results[name] = _failed_result(output, error)

    problem_by_link = _local_layout.apply(layout, folder)
    for name in layout.links.keys() - results.keys():
        problem = problem_by_link.get(name, "")
        size_bytes = outputs[name]["size_bytes"] if name in outputs else 0
        results[name] = Saved(name, size_bytes, None if problem else folder / name, problem)

    if sent_folder.folder == str(folder):
        # Record what was fetched, so that a later attempt's version of each file may replace this one.
        for name, result in results.items():
            if result.saved_as == folder / name and name in outputs:
                sent_folder.hashes[name] = outputs[name]["sha256"]
        sent_folder.save(task_id)
    return [results[name] for name in {**outputs, **layout.links} if name in results]


def _fetch_layout(api: Api, task_id: str) -> Layout:
    try:
        layout = Layout(**api.get(f"tasks/{path_segment(task_id)}/layout/"))
    except Rejected:  # An older server keeps no links and no folders.
        return Layout()
    layout.check()
    return layout


@dataclass
class _Progress:
    """Counts the bytes of all the files of one download, and reports the running total."""

    on_progress: OnProgress
    total_bytes: int
    done_bytes: int = 0

    def track(self, content: Iterable[bytes]) -> Iterator[bytes]:
        for data in content:
            self.done_bytes += len(data)
            self.on_progress("Fetching", self.done_bytes, self.total_bytes)
            yield data


def _total_bytes(outputs: dict[str, Json]) -> int:
    return sum(output["size_bytes"] for output in outputs.values())


def _result_without_fetching(folder: Path, output: Json) -> Saved | None:
    """Return the result for a file that is here already or may not be written, or None if it must be fetched."""
    try:
        path = _local_layout.writable_path(folder, output["path"])
        is_up_to_date = _local_hash(path) == output["sha256"]
    except (InputError, NotADirectoryError) as error:
        return _failed_result(output, error)
    return Saved(output["path"], output["size_bytes"], path) if is_up_to_date else None


def _failed_result(output: Json, error: Exception) -> Saved:
    problem = str(error) if isinstance(error, InputError) else "A file is where its folder would be."
    return Saved(output["path"], output["size_bytes"], saved_as=None, problem=problem)


def _fetch(
    api: Api, route: str, *, missing: dict[str, Json], outputs: dict[str, Json]
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield the name and the content of each missing file."""
    # One tar saves a request for each file, but has all the outputs. It is worth it if at least half of it is needed.
    is_half_missing = 2 * _total_bytes(missing) >= _total_bytes(outputs)
    if len(missing) > _MAX_FILES_FETCHED_SINGLY and is_half_missing:
        yield from _files_in_tar(api.get_bytes(f"{route}.tar"), wanted_names=missing)
    else:
        for name in missing:
            yield name, api.get_bytes(f"{route}/{quote(name)}")


def _files_in_tar(stream: Iterator[bytes], wanted_names: Container[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    with tarfile.open(fileobj=_StreamReader(stream), mode="r|", bufsize=_TAR_BUFFER_BYTES) as tar:
        for member in tar:
            if member.name not in wanted_names:
                continue
            if file := tar.extractfile(member):
                yield member.name, iter(partial(file.read, _READ_BYTES), b"")


class _StreamReader(io.RawIOBase):
    """A file that reads from an iterator of bytes."""

    def __init__(self, stream: Iterator[bytes]) -> None:
        self._stream = stream
        self._unread = b""

    def read(self, size: int = -1, /) -> bytes:
        data = self._unread or next(self._stream, b"")
        self._unread = data[size:]
        return data[:size]


def _write_output(
    output: Json, content: Iterable[bytes], *, folder: Path, task_id: str, replaceable_hash: str | None
) -> Path:
    """Write one file, check it against its hash, and return the path that it was given."""
    path = inside(folder, output["path"])
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".gputide-{secrets.token_hex(8)}")
    try:
        with temporary_path.open("xb") as file:
            file.writelines(content)
        if _local_hash(temporary_path) != output["sha256"]:
            raise GputideError(f"{output['path']} arrived damaged. Run `gputide download {task_id}` again.")
        _copy_mode_and_time(output, temporary_path)
        # The local file is checked only now, since it may have been edited during a long download.
        if _local_hash(path) not in (None, replaceable_hash):
            path = _free_path_beside(path, task_id, output["sha256"])
        return temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_mode_and_time(output: Json, new_file: Path) -> None:
    """The file gets no permission that the user's umask has kept from it."""
    readable_and_writable = stat.S_IMODE(new_file.stat().st_mode)
    executable_where_readable = (readable_and_writable & 0o444) >> 2
    mode = output.get("mode") or changes.usual_mode(executable=output["executable"])
    new_file.chmod(mode & (readable_and_writable | executable_where_readable) | stat.S_IRUSR)
    if modified_at := output.get("modified_at"):
        os.utime(new_file, (modified_at, modified_at))


def _free_path_beside(path: Path, task_id: str, sha256: str) -> Path:
    """Return the first of `model.ID.pt`, `model.ID-1.pt` and so on that is unused, or has this content already."""
    stem = path.stem[:_MAX_STEM_CHARACTERS]
    suffix = path.suffix[:_MAX_SUFFIX_CHARACTERS]
    candidate = path.with_name(f"{stem}.{task_id}{suffix}")
    number = 0
    while _local_hash(candidate) not in (None, sha256):
        number += 1
        candidate = path.with_name(f"{stem}.{task_id}-{number}{suffix}")
    return candidate


def _local_hash(path: Path) -> str | None:
    """Return a file's SHA-256, or None if nothing is there. A link or a folder gets a value that no file has."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return "not a file"
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
