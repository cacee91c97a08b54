"""An attempt's bytes on their way in and out."""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from gputide.agent.running.server_api import Link
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import changed_files, logfile
from gputide.core import archives, changes
from gputide.core.errors import GputideError, InputError
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, Dataset, Finish, Input

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1, 60
_WANTED_A_NETWORK = re.compile(r"(?im)^(?!\[gputide: ).*(offline|name resolution|resolve host|network is unreachable)")


class Transfers:
    """All but `send_log` and `send_snapshot` keep trying until the server answers, or `check` raises."""

    def __init__(
        self,
        link: Link,
        folder: AttemptFolder,
        assignment: Assignment,
        check: Callable[[], None],
        pause: Callable[[float], None],
    ) -> None:
        self._link, self._folder, self._assignment, self._token = link, folder, assignment, assignment.token
        self._check, self._pause = check, pause
        self._log_offset = 0

    def fetch_inputs(self) -> None:
        work = self._folder.work
        work.mkdir(parents=True)
        for item in self._assignment.inputs:
            with tempfile.TemporaryFile(dir=self._folder.path) as file:
                self.fetch(item, file)
                if item.unpack:
                    archives.unpack(file, work, item.path)
                else:
                    with archives.make_way(work, item.path).open("xb") as target:
                        shutil.copyfileobj(file, target)
        if self._assignment.is_handed_files:
            self._fetch_changes("handed-down")

    def fetch(self, item: Input | Dataset, file: IO[bytes]) -> None:
        self._insist(partial(self._link.fetch, self._token, item.id, item.sha256, file, self._check))

    def fetch_saved(self) -> None:
        self._fetch_changes("saved")

    def _fetch_changes(self, kind: str) -> None:
        with tempfile.TemporaryFile(dir=self._folder.path) as file:
            self._insist(partial(self._link.fetch_changes, self._token, kind, file, self._check))
            state_files.unlock_tree(self._folder.work)
            changes.apply(file, self._folder.work)

    def send_snapshot(self) -> None:
        """Of a running task. One that fails is not tried again, since the next has all that it had."""
        folder = self._folder
        try:
            with tempfile.TemporaryDirectory(dir=folder.path) as staging:
                found, after = changed_files.snapshot(folder, self._manifest(), Path(staging))
                # A file whose writer has been killed would have passed for whole.
                if found.entries and folder.undisturbed_file.exists() and folder.is_supervised():
                    # The server may store them although its reply is lost, so until then they match no version.
                    unsure = {
                        name: changed_files.UNKNOWN_VERSION for name, _ in after.items() - self._manifest().items()
                    }
                    state_files.write(folder.manifest_file, after | unsure, durable=False)
                    self._link.send_outputs(self._token, found.size_bytes, found.tar())
                    state_files.write(folder.manifest_file, after, durable=False)
        except (GputideError, OSError) as error:
            logger.warning("The files of task %s could not be saved while it runs: %s", self._assignment.task_id, error)

    def note_what_is_there(self) -> None:
        """Whatever is new or changed after this is a result."""
        state_files.write(self._folder.manifest_file, changed_files.manifest(self._folder.work), durable=False)

    def send_log(self) -> bool:
        """Send the next part, and return whether there was one."""
        start, data = logfile.read(self._folder.log, self._log_offset)
        if data:
            self._link.send_log(self._token, start, data)
            self._log_offset = start + len(data)
        return bool(data)

    def deliver(self, report: AttemptReport, setup_log: str) -> None:
        while self._insist(self.send_log):
            pass
        crashed_before_the_start = report.crash and report.started_at is None
        has_run = self._folder.was_launched() and not crashed_before_the_start
        notes = self._send_results() if has_run and self._folder.work.exists() else []
        failed_offline = report.exit_code and not self._assignment.network
        if failed_offline and _WANTED_A_NETWORK.search(logfile.tail(self._folder.log, 8192)):
            notes.append("the task had no network, and tools were told to work offline. --network asks for one")
        self._insist(partial(self._link.finish, self._token, Finish(report, notes, setup_log)))

    def _send_results(self) -> list[str]:
        state_files.unlock_tree(self._folder.work)
        notes = self._copy_log()
        try:
            if not self._assignment.resumable:
                found = changed_files.collect(self._folder.work, self._manifest())
            elif (half_written := state_files.read(self._folder.half_written_file, dict[str, str])) is not None:
                found = changed_files.collect_to_resume(self._folder, self._manifest(), half_written)
            else:
                return ["it was cut off without warning, so its files are those that were last saved whole"]
            self._insist(lambda: self._link.send_outputs(self._token, found.size_bytes, found.tar()))
        except (Rejected, OSError) as error:
            return [f"The files could not be returned: {error}"[:500]]
        return notes + found.notes

    def _copy_log(self) -> list[str]:
        try:
            if name := self._assignment.log_file:
                with archives.make_way(self._folder.work, name).open("xb") as file:
                    logfile.copy(self._folder.log, file)
        except (InputError, OSError) as error:
            return [f"the log could not be copied into the folder: {error}"[:500]]
        return []

    def _manifest(self) -> changed_files.Manifest:
        return state_files.read(self._folder.manifest_file, changed_files.Manifest) or {}

    def _insist(self, call: Callable[[], object]) -> object:
        seconds = _FIRST_RETRY_SECONDS
        while True:
            self._check()
            try:
                return call()
            except Unreachable:
                self._pause(seconds)  # cut short by the next orders, which show that the server is back
                seconds = min(2 * seconds, _LAST_RETRY_SECONDS)
