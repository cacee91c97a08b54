"""Sending an attempt's log while it runs, and all that is left of it once it has ended."""

import re
from functools import partial

from gputide.agent.running.patience import Patience
from gputide.agent.running.returning import MAX_NOTE_CHARACTERS, Returner
from gputide.agent.running.server_api import ServerApi
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import logfile
from gputide.core import archives
from gputide.core.errors import InputError
from gputide.core.protocol import Assignment, AttemptReport, Finish

_SEARCHED_LOG_BYTES = 8192
# What programs print when they have no network. The lines that gputide adds to a log are skipped.
_NETWORK_ERROR_LINE = re.compile(
    r"(?im)^(?!\[gputide: ).*(offline|name resolution|resolve host|network is unreachable)"
)


class Transfers:
    def __init__(
        self, server: ServerApi, folder: AttemptFolder, assignment: Assignment, returner: Returner, patience: Patience
    ) -> None:
        self._server = server
        self._folder = folder
        self._assignment = assignment
        self._token = assignment.token
        self._returner = returner
        self._patience = patience
        self._log_offset = 0

    def send_log(self) -> bool:
        """Send the next part of the log, and return whether there was one. A failure is not retried."""
        part = logfile.read(self._folder.log, self._log_offset)
        if not part.data:
            return False
        self._server.send_log(self._token, part.offset, part.data)
        self._log_offset = part.offset + len(part.data)
        return True

    def deliver(self, report: AttemptReport, setup_log: str) -> None:
        """Send the rest of the log, then the task's files, and last its final report."""
        self._send_rest_of_log()

        crashed_before_the_start = report.crash and report.started_at is None
        has_run = self._folder.was_launched() and not crashed_before_the_start
        notes = []
        if has_run and self._folder.work.exists():
            folders.restore_permissions(self._folder.work)
            notes += self._copy_log_into_work_folder()
            notes += self._returner.send_results()
        if self._failed_for_lack_of_a_network(report):
            notes.append("the task had no network, and tools were told to work offline. --network asks for one")
        finish = Finish(report, notes, setup_log)
        self._patience.until_answered(partial(self._server.finish, self._token, finish))
        self._returner.keep_results_for_next_piece()

    def deliver_pause(self, report: AttemptReport) -> None:
        """Do the same for a paused task. Its files are sent too, so that they outlast a pause that is lost."""
        self._send_rest_of_log()
        if self._assignment.resumable:
            self._returner.send_snapshot()
        else:
            self._returner.send_results()
        self._patience.until_answered(partial(self._server.finish, self._token, Finish(report)))

    def _send_rest_of_log(self) -> None:
        has_more_log = True
        while has_more_log:
            has_more_log = self._patience.until_answered(self.send_log)

    def _failed_for_lack_of_a_network(self, report: AttemptReport) -> bool:
        if not report.exit_code or self._assignment.network:
            return False
        return bool(_NETWORK_ERROR_LINE.search(logfile.tail(self._folder.log, _SEARCHED_LOG_BYTES)))

    def _copy_log_into_work_folder(self) -> list[str]:
        """Copy the log to the file that the task has asked for, if any. Return a note if that fails."""
        try:
            if name := self._assignment.log_file:
                with archives.make_way(self._folder.work, name).open("xb") as file:
                    logfile.copy_to_file(self._folder.log, file)
        except (InputError, OSError) as error:
            return [f"the log could not be copied into the folder: {error}"[:MAX_NOTE_CHARACTERS]]
        return []
