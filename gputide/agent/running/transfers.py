"""Fetching an attempt's files from the server, and sending its log and results back."""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from gputide.agent.environment.disk_guard import DiskGuard
from gputide.agent.running.server_api import ServerApi
from gputide.agent.state import folders, state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import changed_files, layouts, logfile, torn_folders
from gputide.agent.supervisor.changed_files import Manifest, Results
from gputide.core import archives, changes
from gputide.core.errors import GputideError, InputError
from gputide.core.http import Rejected, Unreachable
from gputide.core.layout import Layout
from gputide.core.protocol import Assignment, AttemptReport, Dataset, Finish, Input

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MIN_RETRY_SECONDS = 1
_MAX_RETRY_SECONDS = 60
_MAX_NOTE_CHARACTERS = 500
_SEARCHED_LOG_BYTES = 8192
# What programs print when they have no network. The lines that gputide adds to a log are skipped.
_NETWORK_ERROR_LINE = re.compile(
    r"(?im)^(?!\[gputide: ).*(offline|name resolution|resolve host|network is unreachable)"
)


class Transfers:
    """The transfers of one attempt.

    All except `send_log` and `send_snapshot` keep trying until the server answers, or until `abort_check` raises.
    """

    def __init__(
        self,
        server: ServerApi,
        disk_guard: DiskGuard,
        folder: AttemptFolder,
        assignment: Assignment,
        *,
        work_path_for_task: str,
        abort_check: Callable[[], None],
        pause: Callable[[float], None],
    ) -> None:
        self._server = server
        self._disk_guard = disk_guard
        self._folder = folder
        self._assignment = assignment
        self._token = assignment.token
        self._work_path_for_task = work_path_for_task
        self._abort_check = abort_check
        self._pause = pause
        self._log_offset = 0

    def fetch_inputs(self) -> None:
        work = self._folder.work
        work.mkdir(parents=True)
        for item in self._assignment.inputs:
            with tempfile.TemporaryFile(dir=self._folder.path) as file:
                self.download(item, file)
                if item.unpack:
                    archives.unpack(file, work, item.path)
                else:
                    with archives.make_way(work, item.path).open("xb") as target:
                        shutil.copyfileobj(file, target)
        if self._assignment.inputs_made_at:
            # Otherwise a checkpoint among the inputs would seem newer than those that the task has saved since.
            layouts.date_back(work, min(self._assignment.inputs_made_at, time.time()))
        if self._assignment.is_handed_files:
            self._fetch_and_apply_changes("handed-down")

    def download(self, item: Input | Dataset, file: IO[bytes]) -> None:
        check = partial(self._check_download, file)
        download = partial(self._server.download_input, self._token, item.id, item.sha256, file, check)
        self._retry_until_answered(download)

    def _check_download(self, file: IO[bytes]) -> None:
        self._abort_check()
        self._disk_guard.check_download(received_bytes=file.tell())

    def fetch_saved_files(self) -> None:
        """Apply what the earlier attempts of a resumable task have saved."""
        self._fetch_and_apply_changes("saved")

    def _fetch_and_apply_changes(self, kind: str) -> None:
        with tempfile.TemporaryFile(dir=self._folder.path) as file:
            check = partial(self._check_download, file)
            download = partial(self._server.download_changes, self._token, kind, file, check)
            self._retry_until_answered(download)
            folders.restore_permissions(self._folder.work)
            changes.apply(file, self._folder.work)

    def record_layout_of_inputs(self) -> None:
        """Call this before the saved files come. Each attempt then returns the layout of all attempts so far."""
        state_files.write(self._folder.input_layout_file, layouts.read(self._folder.work), durable=False)

    def _read_own_layout(self, *, may_be_saving: bool) -> Layout:
        """Return the links and the folders that the task has made or changed."""
        work = self._folder.work
        of_inputs = state_files.read(self._folder.input_layout_file, Layout) or Layout()
        layout = layouts.changed_since(of_inputs, layouts.read(work, self._work_path_for_task))
        if may_be_saving:
            return layouts.without(layout, torn_folders.find_only_begun(work, layout.folders))
        return layout

    def record_starting_files(self) -> None:
        """Record what the task's folder has now. Whatever is new or changed after this is a result."""
        self._write_manifest(changed_files.build_manifest(self._folder.work))

    def send_snapshot(self) -> None:
        """Send a running task's changed files. A failure is not retried, since the next snapshot includes them."""
        folder = self._folder
        try:
            with tempfile.TemporaryDirectory(dir=folder.path) as staging:
                # This comes first, so that no link is newer than the files.
                layout = self._read_own_layout(may_be_saving=True)
                results, new_manifest = changed_files.snapshot(folder, self._read_manifest(), Path(staging))
                # If a signal has come meanwhile, a file whose writer was killed would have passed for whole.
                if results.entries and folder.undisturbed_file.exists() and folder.is_supervised():
                    results.add_layout(layout)
                    self._upload_snapshot(results, new_manifest)
        except (GputideError, OSError) as error:
            logger.warning("The files of task %s could not be saved while it runs: %s", self._assignment.task_id, error)

    def _upload_snapshot(self, results: Results, new_manifest: Manifest) -> None:
        # The server may store the files although its reply is lost. So until it replies, their version is unknown.
        old_manifest = self._read_manifest()
        sent_names = [name for name, version in new_manifest.items() if old_manifest.get(name) != version]
        self._write_manifest(new_manifest | dict.fromkeys(sent_names, changed_files.UNKNOWN_VERSION))
        self._upload(results)
        self._write_manifest(new_manifest)

    def send_log(self) -> bool:
        """Send the next part of the log, and return whether there was one."""
        part = logfile.read(self._folder.log, self._log_offset)
        if not part.data:
            return False
        self._server.send_log(self._token, part.offset, part.data)
        self._log_offset = part.offset + len(part.data)
        return True

    def deliver(self, report: AttemptReport, setup_log: str) -> None:
        """Send the rest of the log, then the task's files, and last its final report."""
        has_more_log = True
        while has_more_log:
            has_more_log = self._retry_until_answered(self.send_log)

        crashed_before_the_start = report.crash and report.started_at is None
        has_run = self._folder.was_launched() and not crashed_before_the_start
        notes = self._send_results() if has_run and self._folder.work.exists() else []
        if self._failed_for_lack_of_a_network(report):
            notes.append("the task had no network, and tools were told to work offline. --network asks for one")
        finish = Finish(report, notes, setup_log)
        self._retry_until_answered(partial(self._server.finish, self._token, finish))

    def _failed_for_lack_of_a_network(self, report: AttemptReport) -> bool:
        if not report.exit_code or self._assignment.network:
            return False
        return bool(_NETWORK_ERROR_LINE.search(logfile.tail(self._folder.log, _SEARCHED_LOG_BYTES)))

    def _send_results(self) -> list[str]:
        """Send the task's changed files, and return notes on any that were left out."""
        folders.restore_permissions(self._folder.work)
        notes = self._copy_log_into_work_folder()
        try:
            results = self._collect_results()
            if results is None:
                return ["it was cut off without warning, so its files are those that were last saved whole"]
            self._retry_until_answered(partial(self._upload, results))
        except (Rejected, OSError) as error:
            return [f"The files could not be returned: {error}"[:_MAX_NOTE_CHARACTERS]]
        return notes + results.notes

    def _collect_results(self) -> Results | None:
        """Return the changed files, or None for a resumable task of which nobody knows what is half-written."""
        layout = self._read_own_layout(may_be_saving=self._folder.read_status().is_cut_short)
        if self._assignment.resumable:
            half_written = state_files.read(self._folder.half_written_file, dict[str, str])
            if half_written is None:
                return None
            results = changed_files.collect_to_resume(self._folder, self._read_manifest(), half_written, layout.links)
        else:
            results = changed_files.collect(self._folder.work, self._read_manifest(), links=layout.links)
        results.add_layout(layout)
        return results

    def _upload(self, results: Results) -> None:
        self._server.send_outputs(self._token, results.size_bytes, results.tar())

    def _copy_log_into_work_folder(self) -> list[str]:
        """Copy the log to the file that the task has asked for, if any. Return a note if that fails."""
        try:
            if name := self._assignment.log_file:
                with archives.make_way(self._folder.work, name).open("xb") as file:
                    logfile.copy_to_file(self._folder.log, file)
        except (InputError, OSError) as error:
            return [f"the log could not be copied into the folder: {error}"[:_MAX_NOTE_CHARACTERS]]
        return []

    def _read_manifest(self) -> Manifest:
        return state_files.read(self._folder.manifest_file, Manifest) or {}

    def _write_manifest(self, manifest: Manifest) -> None:
        state_files.write(self._folder.manifest_file, manifest, durable=False)

    def _retry_until_answered(self, call: Callable[[], T]) -> T:
        wait_seconds = _MIN_RETRY_SECONDS
        while True:
            self._abort_check()
            try:
                return call()
            except Unreachable:
                self._pause(wait_seconds)  # New orders end the pause, since they show that the server is back.
                wait_seconds = min(2 * wait_seconds, _MAX_RETRY_SECONDS)
