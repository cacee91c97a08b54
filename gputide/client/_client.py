"""The client's methods for tasks and their files. Programs and the command line both use them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

from gputide.client import _downloads, _folder, _folder_uploads, _live_copies, _login, _uploads
from gputide.client._api import LONG_POLL_SECONDS, Api, Json
from gputide.client._downloads import Saved
from gputide.client._folder import Selection
from gputide.client._progress import OnProgress
from gputide.client._sent_folders import SentFolder
from gputide.client._types import Dataset, Quote, Task, TaskBody, Upload
from gputide.core.errors import InputError
from gputide.core.http import Unreachable, path_segment

AnyPath = str | PathLike[str]
TaskOrId = str | int | Task

_RETRY_SECONDS = 1


class Client(Api):
    """A connection to a gputide server.

    If `url` or `token` is left out, it comes from GPUTIDE_URL or GPUTIDE_TOKEN, or else from the saved login.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, on_progress: OnProgress | None = None
    ) -> None:
        login = _login.resolve_login(url, token)
        super().__init__(login.url, login.token)
        self._on_progress = on_progress or _ignore_progress

    # Booking

    def quote(
        self,
        command: Sequence[str] | None = None,
        *,
        folder: AnyPath | Selection | None = None,
        **fields: Unpack[TaskBody],
    ) -> Quote:
        """Return the reservation that `submit` would get now, without booking it.

        The folder is sent only for a template, whose run time depends on its files.
        """
        selection = _to_selection(folder, fields.get("datasets"))
        if selection is None or selection.upload_id or fields.get("template"):
            body = self._body_with_upload(command, selection, fields)
        else:
            body = _body_with_defaults(command, selection, fields)
            body["unsent_bytes"] = selection.size_bytes
            body["unsent_files"] = len(selection.names)
        return cast(Quote, self.post("quotes/", body))

    def submit(
        self,
        command: Sequence[str] | None = None,
        *,
        folder: AnyPath | Selection | None = None,
        **fields: Unpack[TaskBody],
    ) -> Task:
        """Send the folder, except for what its ignore rules name, and book the task.

        The host installs what the folder declares.
        """
        selection = _to_selection(folder, fields.get("datasets"))
        task = self.post("tasks/", self._body_with_upload(command, selection, fields))
        _record_sent_folder(task["id"], selection)
        return cast(Task, task)

    def submit_many(
        self, bodies: Iterable[Mapping[str, Any]], *, folder: AnyPath | Selection | None = None
    ) -> list[Task]:
        """Book up to 1,000 tasks with the same folder: all of them, or none. Each body is as the API takes it."""
        selection = _to_selection(folder)
        full_bodies = [self._body_with_upload(None, selection, body) for body in bodies]
        tasks = self.post("tasks/bulk/", {"tasks": full_bodies})["results"]
        for task in tasks:
            _record_sent_folder(task["id"], selection)
        return cast(list[Task], tasks)

    def rerun(
        self, task: TaskOrId, command: Sequence[str] | None = None, *, resume: bool = False, **changes: Unpack[TaskBody]
    ) -> Task:
        """Book a task again, with its files and secrets. With `resume`, it also gets the files that the task left.

        The new task's results replace those of the earlier one that are still unchanged in the local folder.
        """
        body = _body_with_defaults(command, None, changes)
        if resume:
            body["resume"] = True
        new_task = self.post(f"{_task_route(task)}rerun/", body)
        sent_folder = SentFolder.load(_task_id(task))
        if sent_folder.folder or sent_folder.hashes_elsewhere:
            sent_folder.save(new_task["id"])
        return cast(Task, new_task)

    def cancel(self, *tasks: TaskOrId) -> list[Task]:
        """Cancel tasks, and return those that had not yet ended."""
        ids = [_task_id(task) for task in tasks]
        return cast(list[Task], self.post("tasks/cancel/", {"ids": ids})["results"])

    def extend(self, task: TaskOrId, seconds: int) -> Task:
        """Give a task more time."""
        return cast(Task, self.post(f"{_task_route(task)}extend/", {"seconds": seconds}))

    # Following

    def task(self, task: TaskOrId) -> Task:
        """Return a task as it is now."""
        return cast(Task, self.get(_task_route(task)))

    def tasks(self, *, active: bool = False, array: TaskOrId | None = None) -> Iterator[Task]:
        """Yield your tasks, newest first, or the tasks of one array in the order of their indices."""
        query = {}
        if active:
            query["final"] = "false"
        if array:
            query["parent"] = _task_id(array)
        return cast(Iterator[Task], self.each("tasks/", **query))

    def wait(self, task: TaskOrId, *, timeout: float = math.inf) -> Task:
        """Wait until a task is final, even if the server is away for a while.

        Raise TimeoutError after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        latest = self.task(task)
        while not latest["final"]:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise TimeoutError(f"Task {latest['id']} is still {latest['state']}.")
            wait_seconds = min(seconds_left, LONG_POLL_SECONDS)
            try:
                latest = cast(Task, self.get(_task_route(task), wait=f"{wait_seconds:.3f}"))
            except Unreachable:
                time.sleep(min(seconds_left, _RETRY_SECONDS))
        return latest

    def stream(self, task: TaskOrId, *, follow: bool = True) -> Iterator[bytes]:
        """Yield a task's log so far. With `follow`, yield the rest as it comes, even if the server is away a while."""
        part = self.read_log(_task_id(task))
        if part.data:
            yield part.data
        while follow and not part.final:
            try:
                part = self.read_log(_task_id(task), after=part)
            except Unreachable:
                time.sleep(_RETRY_SECONDS)
                continue
            if part.data:
                yield part.data

    # Files

    def download(
        self, task: TaskOrId, to: AnyPath = ".", *, on_note: Callable[[str], None] | None = None
    ) -> list[Saved]:
        """Fetch the files that a task has made or changed so far. Those of a running task come as they are now.

        A local file is replaced only if it is still as it was when it was sent or last fetched. `on_note` is told what
        a person should know, such as that a file was still being written.
        """
        folder = Path(to).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        on_note = on_note or _ignore_note
        route = _live_copies.choose_route(self, _task_id(task), on_note)
        return _downloads.download(self, _task_id(task), route, folder.resolve(), self._on_progress, on_note)

    def delete_files(self, task: TaskOrId) -> None:
        """Delete a task's inputs, outputs, log and secrets from the server."""
        self.delete(f"{_task_route(task)}files/")

    def upload(self, source: AnyPath | bytes) -> Upload:
        """Upload one file, which a task can then name in its `inputs`."""
        content = source if isinstance(source, bytes) else Path(source).expanduser()
        return _uploads.upload(self, content, self._on_progress)

    def put_dataset(self, name: str, source: AnyPath | Selection, *, team: str | None = None) -> Dataset:
        """Store a folder, a file, or the contents of a tar or zip as a data set. It replaces yours of the same name.

        The data set stays shared as it was, unless `team` names another team, or is empty to end the sharing.
        """
        # Only this method needs the code for archives, and loading it would slow the start of every command.
        from gputide.core import archives

        selection = source if isinstance(source, Selection) else _folder.select_everything(Path(source).expanduser())
        if not selection.file_count:
            raise InputError(f"{selection.root} has no files.")
        is_archive = len(selection.names) == 1 and selection.names[0].lower().endswith(archives.SUFFIXES)
        if is_archive:
            upload_id = self.upload(selection.root / selection.names[0])["id"]
        else:
            upload_id = self._upload_selection(selection)
        body: Json = {"name": name, "upload": upload_id}
        if team is not None:
            body["team"] = team or None
        return cast(Dataset, self.post("datasets/", body))

    def _upload_selection(self, selection: Selection) -> str:
        """Upload the selected files, unless that has been done already, and return the upload's id."""
        if not selection.upload_id:
            _folder_uploads.send(self, selection, self._on_progress)
        return selection.upload_id

    def _body_with_upload(
        self, command: Sequence[str] | None, selection: Selection | None, fields: Mapping[str, Any]
    ) -> Json:
        """Upload the selected files, and return a task's body that has them as its first input."""
        body = _body_with_defaults(command, selection, fields)
        if selection and selection.names:
            folder_input = {"upload": self._upload_selection(selection), "unpack": True}
            other_inputs = fields.get("inputs") or []
            body["inputs"] = [folder_input, *other_inputs]
        return body


def _ignore_progress(activity: str, done_bytes: int, total_bytes: int) -> None:
    pass


def _ignore_note(note: str) -> None:
    pass


def _to_selection(folder: AnyPath | Selection | None, datasets: Iterable[str] | None = None) -> Selection | None:
    if folder is None or isinstance(folder, Selection):
        return folder
    return _folder.select_project(Path(folder).expanduser().resolve(strict=True), datasets=datasets or ())


def _body_with_defaults(command: Sequence[str] | None, selection: Selection | None, fields: Mapping[str, Any]) -> Json:
    """Return a task's body. Unless the caller has decided, it asks for what the folder declares to be installed."""
    if isinstance(command, str):
        raise InputError('A command is a list of words, like ["python", "train.py"].')
    body = dict(fields)
    if command:
        body["command"] = command
    if selection and not body.get("template"):
        body.setdefault("project_name", _folder.project_name(selection.root))
    has_own_environment = body.get("template") or body.get("image")
    if selection and body.get("install") is None and not has_own_environment:
        body |= _folder.installation_fields(_folder.read_project(selection, body))
    return body


def _record_sent_folder(task_id: str, selection: Selection | None) -> None:
    if selection:
        SentFolder(str(selection.root), pages=selection.page_hashes).save(task_id)


def _task_id(task: TaskOrId) -> str:
    return str(task) if isinstance(task, str | int) else task["id"]


def _task_route(task: TaskOrId) -> str:
    return f"tasks/{path_segment(_task_id(task))}/"
