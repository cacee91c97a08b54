"""Sending what a task has changed in its folder: as snapshots, as live copies, and as its results."""

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gputide.agent.running.context import RunnerContext
from gputide.agent.running.patience import Patience
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import changed_files, layouts, live_files, torn_folders
from gputide.agent.supervisor.changed_files import Versions
from gputide.agent.supervisor.results import Results
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected, Unreachable
from gputide.core.layout import Layout
from gputide.core.limits import MAX_FILES
from gputide.core.manifests import Entry
from gputide.core.protocol import Assignment, IfShort, LiveCopyOrder

logger = logging.getLogger(__name__)

MAX_NOTE_CHARACTERS = 500
_MAX_OFFERS = 6
_TORN_NOTE = "seems half written, so a task that resumes from this one does not get it"


class Returner:
    def __init__(
        self, context: RunnerContext, folder: AttemptFolder, assignment: Assignment, patience: Patience
    ) -> None:
        self._context = context
        self._folder = folder
        self._assignment = assignment
        self._patience = patience
        self._results_to_resume_from: Results | None = None
        self._saved_links: dict[str, str] | None = None

    def record_layout_of_inputs(self) -> None:
        """Call this before the saved files come. Each attempt then returns the layout of all attempts so far."""
        state_files.write(self._folder.input_layout_file, layouts.read(self._folder.work), durable=False)

    def record_starting_files(self) -> None:
        """Record what the task's folder has now. Whatever is new or changed after this is a result."""
        self._write_versions(changed_files.read_versions(self._folder.work))

    def send_snapshot(self) -> None:
        """Send a running task's changed files. A failure is not retried, since the next snapshot includes them."""
        folder = self._folder
        try:
            with tempfile.TemporaryDirectory(dir=folder.path) as staging:
                # This comes first, so that no link is newer than the files.
                layout = self._read_own_layout(may_be_saving=True)
                results, new_versions = changed_files.snapshot(folder, self._read_versions(), Path(staging))
                has_moved_a_link = self._saved_links not in (None, layout.links)
                has_news = bool(results.entries) or has_moved_a_link
                # If a signal has come meanwhile, a file whose writer was killed would have passed for whole.
                if has_news and folder.undisturbed_file.exists() and folder.is_supervised():
                    results.add_layout(layout)
                    self._offer_snapshot(results, new_versions)
                    self._saved_links = layout.links
        except (GputideError, OSError) as error:
            logger.warning("The files of task %s could not be saved while it runs: %s", self._assignment.task_id, error)

    def _offer_snapshot(self, results: Results, new_versions: Versions) -> None:
        # The server may store the files although its reply is lost. So until it replies, their version is unknown.
        old_versions = self._read_versions()
        sent_names = [name for name, version in new_versions.items() if old_versions.get(name) != version]
        self._write_versions(old_versions | dict.fromkeys(sent_names, changed_files.UNKNOWN_VERSION))
        self._exchange("results", results, abort_check=lambda: None, if_short="refuse")
        self._write_versions(new_versions)

    def send_live_copy(self, order: LiveCopyOrder) -> bool:
        """Send a running task's files as they are now, and return whether the server has had an answer."""

        def give_up_if_ended() -> None:
            if not self._folder.is_running():
                raise GputideError("The task has stopped, so its results come instead.")

        try:
            with tempfile.TemporaryDirectory(dir=self._folder.path) as staging:
                wants_everything = order.paths is None
                layout = self._read_own_layout(may_be_saving=False) if wants_everything else None
                results = live_files.copy(self._folder, self._read_versions(), Path(staging), order.paths)
                if layout is not None:
                    results.add_layout(layout)
                self._exchange(f"live-copies/{order.id}", results, give_up_if_ended)
        except (GputideError, OSError) as error:
            return self._report_failure(order, error)
        return True

    def _report_failure(self, order: LiveCopyOrder, error: Exception) -> bool:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
        try:
            self._context.server.fail_live_copy(self._assignment.token, order.id, cause[:MAX_NOTE_CHARACTERS])
        except GputideError:
            return False
        return True

    def send_results(self) -> list[str]:
        """Send the files of a task that has ended, and return notes on any that were left out."""
        will_resume = self._assignment.resumable and self._folder.read_status().is_cut_short
        if_short: IfShort = "set_aside" if will_resume else "keep"
        try:
            results = self._collect_results()
            if results is None:
                return ["it was cut off without warning, so its files are those that were last saved whole"]
            exchange = partial(self._exchange, "results", results, self._patience.abort_check, if_short=if_short)
            servers_notes = self._patience.until_answered(exchange)
        except (Rejected, OSError) as error:
            return [f"The files could not be returned: {error}"[:MAX_NOTE_CHARACTERS]]
        if will_resume:
            self._results_to_resume_from = results
        return servers_notes + results.notes

    def keep_results_for_next_piece(self) -> None:
        """Move what a resumable task has saved into the cache, since it may go on here. The attempt must be closed."""
        results = self._results_to_resume_from
        if results and self._context.contents.has_room_for(self._folder, results.content_bytes):
            cache = self._context.contents.use(self._folder, self._assignment.cache_id)
            for entry in results.entries:
                if entry.is_file:
                    cache.take_over(entry.sha256, Path(results.path_of(entry)))

    def _collect_results(self) -> Results | None:
        """Return the changed files, or None for a resumable task of which nobody knows what is half-written."""
        is_cut_short = self._folder.read_status().is_cut_short
        layout = self._read_own_layout(may_be_saving=is_cut_short)
        if self._assignment.resumable:
            half_written = state_files.read(self._folder.half_written_file, dict[str, str])
            if half_written is None:
                return None
            results = changed_files.collect_to_resume(self._folder, self._read_versions(), half_written, layout.links)
        else:
            versions = self._read_versions()
            results = changed_files.collect(self._folder.work, versions, links=layout.links)
            self._delete_files_gone_since_a_pause(results)
            if is_cut_short:
                layout.torn_folders = changed_files.find_torn_after_crash(self._folder.work, versions)
                results.all_notes += [f"{shown(name)} {_TORN_NOTE}" for name in layout.torn_folders]
        results.add_layout(layout)
        return results

    def _delete_files_gone_since_a_pause(self, results: Results) -> None:
        """The server got the task's files at each pause, and must not keep those that the task has deleted since."""
        names_file = self._folder.names_sent_at_pauses_file
        sent_names = state_files.read(names_file, set[str]) or set()
        names = {entry.path for entry in results.entries}
        if self._folder.is_paused():
            state_files.write(names_file, sent_names | names, durable=False)
        deletions = [Entry(name, "deleted") for name in sorted(sent_names - names)[:MAX_FILES]]
        results.entries = deletions + results.entries

    def _exchange(self, route: str, results: Results, abort_check: Callable[[], None], **query: str) -> list[str]:
        """Offer a manifest and send what is missing, until the server takes it. Return the server's notes."""
        server = self._context.server
        token = self._assignment.token
        failed_once: set[str] = set()
        for _ in range(_MAX_OFFERS):
            reply = server.offer_manifest(token, route, results.entries, **query)
            if not reply.missing:
                return reply.notes
            sender = server.content_sender(token, on_sent=lambda _size_bytes: abort_check())
            try:
                sender.send(results.sources(reply.missing))
            except Rejected as error:
                if error.code != "quota_storage":  # The next offer shows what still fits.
                    raise
            if failed_twice := sender.changed_hashes & failed_once:
                if query.get("if_short") in ("refuse", "set_aside"):  # The rest would not be a whole checkpoint.
                    raise OSError("One of them has changed, or can no longer be read.")
                results.leave_out(failed_twice)
            failed_once |= sender.changed_hashes
        raise Unreachable("The server keeps asking for the same files.")

    def _read_own_layout(self, *, may_be_saving: bool) -> Layout:
        """Return the links and the folders that the task has made or changed."""
        work = self._folder.work
        work_path_for_task = self._context.preparer.isolation.path_for_task(self._folder, "work")
        of_inputs = state_files.read(self._folder.input_layout_file, Layout) or Layout()
        layout = layouts.changed_since(of_inputs, layouts.read(work, work_path_for_task))
        if may_be_saving:
            return layouts.without(layout, torn_folders.find_only_begun(work, layout.folders))
        return layout

    def _read_versions(self) -> Versions:
        return state_files.read(self._folder.versions_file, Versions) or {}

    def _write_versions(self, versions: Versions) -> None:
        state_files.write(self._folder.versions_file, versions, durable=False)
