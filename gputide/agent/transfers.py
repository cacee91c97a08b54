"""An attempt's bytes on their way in and out."""

import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial

from gputide.agent import disk, logfile, results
from gputide.agent.disk import AttemptFolder
from gputide.agent.link import Link
from gputide.core import archives
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, Finish

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1, 60
_WANTED_A_NETWORK = re.compile(r"(?im)^(?!\[gputide: ).*(offline|name resolution|resolve host|network is unreachable)")


class Transfers:
    """All but `send_log` keep trying until the server answers, or `check` raises."""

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
                self._insist(partial(self._link.fetch, self._token, item, file, self._check))
                if item.unpack:
                    archives.unpack(file, work, item.path)
                else:
                    with archives.make_way(work, item.path).open("xb") as target:
                        shutil.copyfileobj(file, target)

    def note_what_is_there(self) -> None:
        """Whatever is new or changed after this is a result."""
        disk.write(self._folder.manifest_file, results.manifest(self._folder.work), durable=False)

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
        notes = self._send_results() if self._folder.was_launched() and self._folder.work.exists() else []
        failed_offline = report.exit_code and not self._assignment.network
        if failed_offline and _WANTED_A_NETWORK.search(logfile.tail(self._folder.log, 8192)):
            notes.append("the task had no network, and tools were told to work offline. --network asks for one")
        self._insist(partial(self._link.finish, self._token, Finish(report, notes, setup_log)))

    def _send_results(self) -> list[str]:
        disk.unlock_tree(self._folder.work)
        try:
            found = results.collect(self._folder.work, disk.read(self._folder.manifest_file, results.Manifest) or {})
            self._insist(lambda: self._link.send_outputs(self._token, found.size_bytes, found.tar()))
        except (Rejected, OSError) as error:
            return [f"The files could not be returned: {error}"[:500]]
        return found.notes

    def _insist(self, call: Callable[[], object]) -> object:
        seconds = _FIRST_RETRY_SECONDS
        while True:
            self._check()
            try:
                return call()
            except Unreachable:
                self._pause(seconds)  # cut short by the next orders, which show that the server is back
                seconds = min(2 * seconds, _LAST_RETRY_SECONDS)
