"""Bringing a task's files home without overwriting anyone's work."""

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath

from platformdirs import user_state_path

from gputide.cli import terminal
from gputide.client import Client, Json, segment
from gputide.core.errors import GputideError, InputError
from gputide.core.paths import inside
from gputide.core.units import counted, describe_bytes

_LISTED = 10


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
        try:
            _record(task_id).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _record(task_id).write_text(json.dumps(asdict(self)))
        except OSError as error:
            terminal.say(f"What was sent cannot be noted in {_record(task_id)}: {error.strerror}.")


def _record(task_id: str) -> Path:
    return user_state_path("gputide") / "sent" / f"{segment(task_id)}.json"


def bring_home(client: Client, task_id: str, folder: Path, sent: Sent) -> list[Json]:
    """A local file is replaced only if it is still what was sent. Otherwise the task's version is put beside it."""
    results = []
    for output in client.each(f"tasks/{segment(task_id)}/outputs/"):
        try:
            target = _download(client, task_id, folder, output, sent.hashes.get(output["path"]))
        except (InputError, NotADirectoryError, FileExistsError) as error:
            cause = error if isinstance(error, InputError) else "A file is where its folder would be."
            terminal.say(f"{output['path']} was not written. {cause} `gputide download {task_id} --to FOLDER` gets it.")
            continue
        if target == folder / output["path"]:
            sent.hashes[output["path"]] = output["sha256"]  # so that a later attempt's version may replace this one
        else:
            terminal.say(
                f"{output['path']} differs from the one here, which is kept. The task's version is {target.name}."
            )
        results.append({"path": output["path"], "size_bytes": output["size_bytes"], "saved_as": str(target)})
    if sent.folder:
        sent.save(task_id)
    terminal.say(_summary(results, folder))
    return results


def _download(client: Client, task_id: str, folder: Path, output: Json, replaceable: str | None) -> Path:
    if ".git" in PurePosixPath(output["path"].lower()).parts[:-1] and (folder / ".git").exists():
        raise InputError("A task may not write into your repository's .git.")
    wanted = inside(folder, output["path"])
    if _hash(wanted) == output["sha256"]:
        return wanted
    wanted.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=wanted.parent, prefix=".gputide-") as scratch:
        draft = Path(scratch, "download")
        with draft.open("wb") as file:
            file.writelines(client.output(task_id, output["path"]))
        if _hash(draft) != output["sha256"]:
            raise GputideError(f"{output['path']} arrived damaged. Run `gputide download {task_id}` again.")
        if output["executable"]:
            draft.chmod(draft.stat().st_mode | 0o100)
        # Decided only now, since the file may have been edited during a long download.
        target = wanted if _hash(wanted) in (None, replaceable) else _beside(wanted, task_id, output["sha256"])
        return draft.replace(target)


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


def _summary(results: list[Json], folder: Path) -> str:
    if not results:
        return "No files came back."
    names = ", ".join(str(Path(result["saved_as"]).relative_to(folder)) for result in results[:_LISTED]) + ", ..." * (
        len(results) > _LISTED
    )
    size = describe_bytes(sum(result["size_bytes"] for result in results))
    return f"Brought back {counted(len(results), 'file')} ({size}) to {folder}: {names}"
