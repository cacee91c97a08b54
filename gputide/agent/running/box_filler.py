"""Filling a task's box before its start: its files, its data sets and its environment."""

from collections.abc import Callable
from dataclasses import replace

from gputide.agent.environment import way_in
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.agent.environment.stand_ins import writing
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.fetching import Fetcher
from gputide.agent.running.placing import Placer
from gputide.agent.running.returning import Returner
from gputide.agent.running.watching import TaskWatcher
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.paths import clean_path
from gputide.core.protocol import Assignment


class Withdrawn(Exception):
    """The attempt is no longer wanted on this host."""


class BoxFiller:
    def __init__(
        self,
        context: RunnerContext,
        folder: AttemptFolder,
        fetcher: Fetcher,
        returner: Returner,
        watcher: TaskWatcher,
        raise_if_withdrawn: Callable[[], None],
    ) -> None:
        self._context = context
        self._isolation = context.preparer.isolation
        self._folder = folder
        self._fetcher = fetcher
        self._returner = returner
        self._watcher = watcher
        self._raise_if_withdrawn = raise_if_withdrawn

    def may_begin(self, assignment: Assignment) -> bool:
        if self._are_steps_forbidden_now(assignment):
            return False
        # The GPUs must have been read, since they decide which build of PyTorch is installed.
        if assignment.install and not self._context.allocator.last_readings:
            return False
        seconds_to_start = assignment.start - self._context.server.now()
        if seconds_to_start > 0 and self._context.disk_guard.is_short():
            return False  # There may be room again by the time that the task is due.
        return self._context.datasets.try_reserve_room(self._folder, assignment.datasets, seconds_to_start)

    def fill(self, assignment: Assignment) -> Provisions:
        """Fill the box from scratch. What an earlier agent fetched may not have survived a power failure."""
        folder = self._folder
        folder.preparation().remove()
        folders.remove_tree(folder.box)

        self._fetcher.fetch_inputs()
        self._link_to_datasets(assignment)
        if assignment.is_batch_script:
            writing.write_start_files(folder.box / "home")
        self._isolation.create_task_folders(folder)
        datasets = self._context.datasets.provide(
            folder, assignment.datasets, fetch=self._fetcher.fetch_dataset, abort_check=self._raise_if_withdrawn
        )
        if datasets:
            self._context.report_soon()  # With its data sets on the host, the task may be planned sooner.
        self._context.disk_guard.watch(folder)
        provisions = self._context.preparer.prepare(
            folder,
            assignment,
            host_gpus=self._context.allocator.last_readings,
            datasets=datasets,
            abort_check=lambda: self._raise_if_preparation_must_stop(assignment),
        )

        self._context.disk_guard.forget(folder)
        self._returner.record_layout_of_inputs()
        if assignment.resumable and assignment.attempt > 1:
            # Saved files come after the set-up, so that it finds the same folder each time and overwrites none of them.
            self._fetcher.fetch_saved_files()
            self._isolation.give_to_task_user(folder.work)
        self._returner.record_starting_files()
        if assignment.pausable and self._context.policy.pause_room_mib:
            provisions = replace(provisions, pause_room=self._context.policy.state_dir)
        if self._context.policy.allows_sessions:
            return replace(provisions, way_in=way_in.provide(folder))
        return provisions

    def _link_to_datasets(self, assignment: Assignment) -> None:
        data_path = self._isolation.path_for_task(self._folder, "data")
        for dataset in assignment.datasets:
            if dataset.path:
                Placer(self._folder.work).link_to_dataset(clean_path(dataset.path), f"{data_path}/{dataset.name}")

    def is_victim_of_full_disk(self, was_disk_short: bool) -> bool:
        """Return whether a failed preparation may have lacked the room that something else has used up.

        One that began on a disk with too little room is stopped by the guard, but is not to blame.
        """
        disk_guard = self._context.disk_guard
        return was_disk_short if disk_guard.is_culprit(self._folder) else disk_guard.is_full()

    def _are_steps_forbidden_now(self, assignment: Assignment) -> bool:
        """Return whether the task has preparation steps, and the owner's rules let none run at present."""
        has_steps = any([assignment.install, assignment.setup, assignment.hub_models])
        return has_steps and not self._context.policy.is_open(self._context.server.now())

    def _raise_if_preparation_must_stop(self, assignment: Assignment) -> None:
        """Apply the owner's rules to a borrower's set-up, as they apply to the task."""
        self._raise_if_withdrawn()
        if self._are_steps_forbidden_now(assignment):
            raise Withdrawn
        if self._watcher.uses_too_much_disk():
            raise SetupFailed(
                "While it was being prepared, its files grew past what the host allows a task, or has room for."
            )
