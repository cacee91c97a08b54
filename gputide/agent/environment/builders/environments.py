"""Providing the environment that a project declares: from the user's cache, or by building it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gputide.agent.environment.builders import indexes, interpreters, listing, packages, torch_builds
from gputide.agent.environment.builders.packages import PackageInstallation
from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.builders.torch_builds import TorchBuild
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.core.projects import pyproject
from gputide.core.projects.detection import Project
from gputide.core.projects.folder import ProjectFolder
from gputide.core.projects.requirements import Lister
from gputide.core.protocol import GpuReport


class EnvironmentBuilder:
    """Provides one attempt's environment. The packages from the task's own folder are not part of it."""

    def __init__(self, scripts: Scripts, caches: Caches, project: Project, host_gpus: Sequence[GpuReport]) -> None:
        self._scripts = scripts
        self._caches = caches
        self._isolation = scripts.steps.isolation
        self._requirements = project.requirements
        self._project = project
        sources = scripts.sources
        indexes.require_reachable(project.requirements, self._isolation.reachable_hosts)
        self._routes = indexes.route(project.requirements, sources, self._isolation.reachable_hosts)
        self._interpreter = interpreters.choose(project, sources, host_gpus)
        self._host_builds = torch_builds.choose(host_gpus, sources.torch_build, has_own_index=bool(sources.own_index))
        self._is_created = False
        self.notes = list(self._routes.notes)
        """These are for the task's log."""

    def provide(self) -> Path:
        if self._requirements.lister == Lister.BUILD_BACKEND:
            # Any file may decide what the project depends on, so its list has to be made anew each time.
            self._list_by_building()
        entry = self._use_cache_entry()
        if entry.exists():
            self._describe(entry, "is installed already")
            return entry

        self._create()
        if self._requirements.lister:
            self._list()
        requirements = self._requirements
        if requirements.lines or requirements.unlocked or requirements.project_file:
            PackageInstallation(self._scripts, requirements, self._routes).run(self._suitable_builds())
        in_box = self._scripts.environment_in_box
        self._describe(in_box, "")
        # In a sandbox, an environment has the same path wherever it is on the host.
        can_be_moved = self._interpreter.is_movable or self._isolation.is_confined
        if requirements.use_the_folder or not can_be_moved:
            return in_box
        with suppress(OSError):  # Another task of this user may just have built the same environment.
            in_box.rename(entry)
        self._isolation.create_folder_for_task(in_box)
        self._caches.trim()
        return entry

    def _create(self) -> None:
        if not self._is_created:
            interpreters.create(self._scripts, self._interpreter, self._requirements.file_name)
            self._is_created = True

    def _list(self) -> None:
        try:
            self._requirements = listing.run(self._scripts, self._requirements)
        except SetupFailed as failure:
            is_stale = self._requirements.lister == Lister.POETRY_EXPORT and "changed significantly" in failure.log
            if not is_stale:
                raise
            self.notes.append("poetry.lock is passed over, because pyproject.toml has changed since. Run `poetry lock`")
            self._requirements = pyproject.read(ProjectFolder(self._scripts.steps.folder.work))
            if self._requirements.lister:
                self._list()

    def _list_by_building(self) -> None:
        self._create()
        try:
            listed = listing.run(self._scripts, self._requirements)
        except SetupFailed:
            if self._requirements.file_name != pyproject.SETUP_FILE_NAME:
                raise
            # Installing the package itself fails in the same way, and puts the cause into the log.
            self.notes.append("nothing is installed from setup.py")
            self._requirements = replace(self._requirements, file_name="", project_file="", lister=None)
            self._interpreter = replace(self._interpreter, sees_system_packages=True)
            self._is_created = self._interpreter.path is None
            return
        self._requirements = listed if listed.extras else replace(listed, project_file="", fingerprint="")

    def _use_cache_entry(self) -> Path:
        steps = self._scripts.steps
        inputs = [self._interpreter, self._requirements, self._routes, self._host_builds, self._scripts.sources.index]
        return self._caches.use_user_entry(steps.folder, steps.assignment.user_id, "packages", *map(repr, inputs))

    def _suitable_builds(self) -> list[TorchBuild]:
        builds = torch_builds.adapt_to_project(
            self._host_builds, self._requirements, followed=self._routes.followed, pytorchs=self._routes.pytorchs
        )
        if self._interpreter.conda:
            # A conda package can make Python run any code as it starts, so no trusted step may follow.
            return [build for build in builds if not build.backend] or [torch_builds.ANY]
        return builds

    def _describe(self, environment: Path, state: str) -> None:
        if file_name := self._requirements.file_name:
            self.notes.insert(0, f"{file_name} {state}" if state else f"installed {file_name}")
        if self._project.python and not self._interpreter.conda:
            self.notes.append(f"it runs on Python {self._interpreter.minor_version}")
        torch_version = packages.find_torch_version(environment)
        if torch_version and self._host_builds != [torch_builds.ANY]:
            self.notes.append(f"PyTorch is {torch_version}, and {torch_builds.describe(self._host_builds)}")
