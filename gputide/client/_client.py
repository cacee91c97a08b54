"""Tasks and their files, for programs and for the CLI."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

from gputide.client import _folder, _login, _results, _sending
from gputide.client._api import WAIT_SECONDS, Api, Json, segment
from gputide.client._folder import Selection
from gputide.client._results import Saved, Sent
from gputide.client._sending import Content, OnProgress
from gputide.client._types import Dataset, Quote, Task, TaskBody, Upload
from gputide.core.archives import SUFFIXES
from gputide.core.errors import InputError
from gputide.core.http import Unreachable

AnyPath = str | PathLike[str]
AnyTask = str | int | Task

_RETRY_SECONDS = 1


class Client(Api):
    """With no arguments, it goes by GPUTIDE_URL and GPUTIDE_TOKEN, or else by what `gputide login` has saved."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, on_progress: OnProgress | None = None
    ) -> None:
        super().__init__(*_login.find(url, token))
        self._on_progress = on_progress or (lambda *_: None)

    # Booking

    def quote(
        self,
        command: Sequence[str] | None = None,
        *,
        folder: AnyPath | Selection | None = None,
        **fields: Unpack[TaskBody],
    ) -> Quote:
        """What `submit` would get now. The folder is sent only for a template, whose time depends on its files."""
        selection = _selected(folder)
        if selection is None or selection.upload_id or fields.get("template"):
            return cast(Quote, self.post("quotes/", self._body(command, selection, fields)))
        body = _with_defaults(command, selection, fields) | {"unsent_bytes": selection.size_bytes}
        return cast(Quote, self.post("quotes/", body))

    def submit(
        self,
        command: Sequence[str] | None = None,
        *,
        folder: AnyPath | Selection | None = None,
        **fields: Unpack[TaskBody],
    ) -> Task:
        """Send the folder, less what its ignore rules name, and book the task. Its requirements are installed."""
        selection = _selected(folder)
        return _noted(self.post("tasks/", self._body(command, selection, fields)), selection)

    def submit_many(
        self, bodies: Iterable[Mapping[str, Any]], *, folder: AnyPath | Selection | None = None
    ) -> list[Task]:
        """Up to 1,000 bodies as the API takes them, each with the same folder: all of them, or none."""
        selection = _selected(folder)
        reply = self.post("tasks/bulk/", {"tasks": [self._body(None, selection, body) for body in bodies]})
        return [_noted(task, selection) for task in reply["results"]]

    def rerun(self, task: AnyTask, command: Sequence[str] | None = None, **changes: Unpack[TaskBody]) -> Task:
        """Book it again with its files and secrets. Its results replace the earlier ones that are here unchanged."""
        again = self.post(f"{_route(task)}rerun/", _with_defaults(command, None, changes))
        if (sent := Sent.load(_id(task))).folder:
            sent.save(again["id"])
        return cast(Task, again)

    def cancel(self, *tasks: AnyTask) -> list[Task]:
        """Return those that had not ended."""
        return cast(list[Task], self.post("tasks/cancel/", {"ids": [*map(_id, tasks)]})["results"])

    def extend(self, task: AnyTask, seconds: int) -> Task:
        return cast(Task, self.post(f"{_route(task)}extend/", {"seconds": seconds}))

    # Following

    def task(self, task: AnyTask) -> Task:
        return cast(Task, self.get(_route(task)))

    def tasks(self, *, active: bool = False, array: AnyTask | None = None) -> Iterator[Task]:
        """Newest first, or an array's own by index."""
        query = ({"final": "false"} if active else {}) | ({"parent": _id(array)} if array else {})
        return cast(Iterator[Task], self.each("tasks/", **query))

    def wait(self, task: AnyTask, *, timeout: float = math.inf) -> Task:
        """Until it is final, through the server's outages. After `timeout` seconds it raises TimeoutError."""
        give_up, latest = time.monotonic() + timeout, self.task(task)
        while not latest["final"]:
            if (left := give_up - time.monotonic()) <= 0:
                raise TimeoutError(f"Task {latest['id']} is still {latest['state']}.")
            try:
                latest = cast(Task, self.get(_route(task), wait=f"{min(left, WAIT_SECONDS):.3f}"))
            except Unreachable:
                time.sleep(min(left, _RETRY_SECONDS))
        return latest

    def stream(self, task: AnyTask, *, follow: bool = True) -> Iterator[bytes]:
        """Its log so far, and with `follow` the rest as it comes, through the server's outages."""
        part = self.log(_id(task), 0)
        yield from filter(None, [part.data])
        while follow and not part.final:
            try:
                part = self.log(_id(task), part.next_offset, wait_in=part)
            except Unreachable:
                time.sleep(_RETRY_SECONDS)
            else:
                yield from filter(None, [part.data])

    # Files

    def download(self, task: AnyTask, to: AnyPath = ".") -> list[Saved]:
        """Its new and changed files so far. One of yours is replaced only if it is still as it was sent or fetched."""
        (folder := Path(to).expanduser()).mkdir(parents=True, exist_ok=True)
        return _results.bring_home(self, _id(task), folder.resolve(), self._on_progress)

    def delete_files(self, task: AnyTask) -> None:
        """Its inputs, outputs, log and secrets, from the server."""
        self.delete(f"{_route(task)}files/")

    def upload(self, source: AnyPath | bytes) -> Upload:
        """One file, for `inputs`."""
        content = Content([source]) if isinstance(source, bytes) else Content.of_file(Path(source).expanduser())
        return _sending.send(self, content, self._on_progress)

    def put_dataset(self, name: str, source: AnyPath | Selection, *, team: str | None = None) -> Dataset:
        """From a folder, a file, or a tar or zip, which is unpacked. It replaces yours of the same name.

        It stays shared as it was, unless `team` names another, or is empty.
        """
        selection = source if isinstance(source, Selection) else _folder.everything(Path(source).expanduser())
        if not selection.files:
            raise InputError(f"{selection.root} has no files.")
        is_archive = len(selection.names) == 1 and selection.names[0].lower().endswith(SUFFIXES)
        sharing = {} if team is None else {"team": team or None}
        upload_id = self.upload(selection.root / selection.names[0])["id"] if is_archive else self._send(selection)
        return cast(Dataset, self.post("datasets/", {"name": name, "upload": upload_id} | sharing))

    def _send(self, selection: Selection) -> str:
        if not selection.upload_id:
            content = Content.of_folder(selection)
            selection.upload_id = _sending.send(self, content, self._on_progress, selection.hashes)["id"]
        return selection.upload_id

    def _body(self, command: Sequence[str] | None, selection: Selection | None, fields: Mapping[str, Any]) -> Json:
        body = _with_defaults(command, selection, fields)
        if selection and selection.names:
            body["inputs"] = [{"upload": self._send(selection), "unpack": True}, *(fields.get("inputs") or ())]
        return body


def _selected(folder: AnyPath | Selection | None) -> Selection | None:
    return (
        folder
        if folder is None or isinstance(folder, Selection)
        else _folder.select(Path(folder).expanduser().resolve(strict=True))
    )


def _with_defaults(command: Sequence[str] | None, selection: Selection | None, fields: Mapping[str, Any]) -> Json:
    if isinstance(command, str):
        raise InputError('A command is a list of words, like ["python", "train.py"].')
    body = dict(fields) | ({"command": command} if command else {})
    if selection and body.get("install") is None and not (body.get("template") or body.get("image")):
        body["install"] = _folder.requirements_of(selection) is not None
    return body


def _noted(task: Json, selection: Selection | None) -> Task:
    if selection:
        Sent(str(selection.root), selection.hashes).save(task["id"])
    return cast(Task, task)


def _id(task: AnyTask) -> str:
    return str(task) if isinstance(task, str | int) else task["id"]


def _route(task: AnyTask) -> str:
    return f"tasks/{segment(_id(task))}/"
