"""Bringing a task's files home without overwriting anyone's work."""

import hashlib
import io
import json
import secrets
import tarfile
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from platformdirs import user_state_path

from gputide.client._api import Api, Json, segment
from gputide.client._sending import OnProgress
from gputide.core.errors import GputideError, InputError
from gputide.core.paths import inside

_FEW = 20
_READ_BYTES = 2**19


@dataclass(frozen=True)
class Saved:
    """One of a task's files."""

    path: str
    size_bytes: int
    saved_as: Path | None
    """Under another name if a different file of yours has that one. None if it could not be written."""
    problem: str = ""


@dataclass
class Sent:
    """Where a task's folder came from, and the hash of each file there that the task's version may replace."""

    folder: str = ""
    hashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, task_id: str) -> "Sent":
        try:
            return cls(**json.loads(_record(task_id).read_text()))
        except (OSError, ValueError, TypeError):
            return cls()

    def save(self, task_id: str) -> None:
        with suppress(OSError):  # without the record, no local file is ever replaced
            _record(task_id).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _record(task_id).write_text(json.dumps(asdict(self)))


def _record(task_id: str) -> Path:
    return user_state_path("gputide") / "sent" / f"{segment(task_id)}.json"


def bring_home(api: Api, task_id: str, folder: Path, on_progress: OnProgress) -> list[Saved]:
    """A local file is replaced only if it is still what was sent. Otherwise the task's version is put beside it."""
    sent, route = Sent.load(task_id), f"tasks/{segment(task_id)}/outputs"
    outputs = {output["path"]: output for output in api.each(f"{route}/", limit=1000)}
    saved = {name: found for name, output in outputs.items() if (found := _without_fetching(folder, output))}
    lacking = {name: output for name, output in outputs.items() if name not in saved}
    total, done = sum(output["size_bytes"] for output in lacking.values()), 0

    def counted(content: Iterable[bytes]) -> Iterator[bytes]:
        nonlocal done
        for data in content:
            on_progress("Fetching", done := done + len(data), total)
            yield data

    if len(lacking) > _FEW and 2 * total >= sum(output["size_bytes"] for output in outputs.values()):
        files = _from_tar(api.get_bytes(f"{route}.tar"), lacking)
    else:
        files = ((name, api.get_bytes(f"{route}/{quote(name)}")) for name in lacking)
    for name, content in files:
        try:
            target = _write(task_id, folder, outputs[name], counted(content), sent.hashes.get(name))
            saved[name] = Saved(name, outputs[name]["size_bytes"], target)
        except (InputError, NotADirectoryError, FileExistsError) as error:
            saved[name] = _unwritten(outputs[name], error)
    # So that a later attempt's version may replace this one.
    sent.hashes |= {name: outputs[name]["sha256"] for name, file in saved.items() if file.saved_as == folder / name}
    if sent.folder == str(folder):
        sent.save(task_id)
    return [saved[name] for name in outputs if name in saved]


def _without_fetching(folder: Path, output: Json) -> Saved | None:
    """For a file that is here already, or that may not be written."""
    try:
        if ".git" in PurePosixPath(output["path"].lower()).parts[:-1] and (folder / ".git").exists():
            raise InputError("A task may not write into your repository's .git.")
        wanted = inside(folder, output["path"])
        return Saved(output["path"], output["size_bytes"], wanted) if _hash(wanted) == output["sha256"] else None
    except (InputError, NotADirectoryError) as error:
        return _unwritten(output, error)


def _unwritten(output: Json, error: Exception) -> Saved:
    cause = str(error) if isinstance(error, InputError) else "A file is where its folder would be."
    return Saved(output["path"], output["size_bytes"], None, cause)


def _from_tar(stream: Iterator[bytes], wanted: Container[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    with tarfile.open(fileobj=_Reader(stream), mode="r|", bufsize=_READ_BYTES // 8) as tar:
        for info in tar:
            if info.name in wanted and (file := tar.extractfile(info)):
                yield info.name, iter(partial(file.read, _READ_BYTES), b"")


class _Reader(io.RawIOBase):
    def __init__(self, stream: Iterator[bytes]) -> None:
        self._stream, self._rest = stream, b""

    def read(self, size: int = -1, /) -> bytes:
        data = self._rest or next(self._stream, b"")
        self._rest = data[size:]
        return data[:size]


def _write(task_id: str, folder: Path, output: Json, content: Iterable[bytes], replaceable: str | None) -> Path:
    wanted = inside(folder, output["path"])
    wanted.parent.mkdir(parents=True, exist_ok=True)
    draft = wanted.with_name(f".gputide-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            file.writelines(content)
        if _hash(draft) != output["sha256"]:
            raise GputideError(f"{output['path']} arrived damaged. Run `gputide download {task_id}` again.")
        if output["executable"]:
            draft.chmod(draft.stat().st_mode | 0o100)
        # Decided only now, since the file may have been edited during a long download.
        target = wanted if _hash(wanted) in (None, replaceable) else _beside(wanted, task_id, output["sha256"])
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _beside(path: Path, task_id: str, sha256: str) -> Path:
    names = (path.with_name(f"{path.stem[:50]}.{task_id}{f'-{n}' if n else ''}{path.suffix[:10]}") for n in count())
    return next(name for name in names if _hash(name) in (None, sha256))


def _hash(path: Path) -> str | None:
    """None where there is nothing. A link or a folder gets a value that equals no file's."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        return "not a file"
    if not path.exists():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
