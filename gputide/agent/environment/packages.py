"""Installing a task's dependencies with uv, or finding them in the cache."""

from contextlib import suppress
from pathlib import Path

from gputide.agent.environment import torch_builds, uv_scripts
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.isolation import Provisions
from gputide.agent.environment.preparation_steps import SetupFailed, StepRunner
from gputide.agent.environment.torch_builds import TorchBuild
from gputide.agent.environment.uv_scripts import UvScripts
from gputide.core import requirements
from gputide.core.errors import shown
from gputide.core.requirements import Requirements


class PackageInstallation:
    """Provides one attempt's Python environment."""

    def __init__(self, steps: StepRunner, scripts: UvScripts, caches: Caches, builds: list[TorchBuild]) -> None:
        """`builds` are the builds of PyTorch that suit the host, in the order in which to try them."""
        self._steps = steps
        self._scripts = scripts
        self._caches = caches
        self._builds = builds
        self._isolation = steps.isolation
        self._folder = steps.folder
        self._assignment = steps.assignment
        self._environment_in_box = steps.folder.box / "packages"

    def provide(self) -> tuple[Path, list[str]]:
        """Return the environment, and the notes about it for the task's log."""
        needs, notes = self._read_requirements()
        self._builds = torch_builds.adapt_to_project(self._builds, needs)

        # An environment that took more than wheels to build is only for tasks that have a network.
        from_wheels = self._use_cache_entry(needs, origin="wheels")
        from_anywhere = self._use_cache_entry(needs, origin="anywhere")
        usable_entries = [from_wheels, from_anywhere] if self._assignment.network else [from_wheels]
        for entry in usable_entries:
            if entry.exists():
                return entry, [f"{needs.file_name} is installed already", *notes, *self._notes_on_torch(entry)]

        if self._try_to_install_wheels(needs):
            entry = from_wheels
        else:
            self._install_anything(needs)
            entry = from_anywhere
        notes = [f"installed {needs.file_name}", *notes, *self._notes_on_torch(self._environment_in_box)]
        if needs.use_the_folder:  # The environment depends on the task's own files, so no other task can use it.
            return self._environment_in_box, notes
        self._move_into_cache(entry)
        return entry, notes

    def _read_requirements(self) -> tuple[Requirements, list[str]]:
        """Return what to install, and notes on anything in the project that has to be ignored."""
        needs: Requirements | None
        if self._assignment.requirements:
            needs = Requirements("the template's software", tuple(self._assignment.requirements))
        else:
            needs = requirements.find(self._folder.work)
        if needs is None:
            raise SetupFailed("There is no requirements.txt, and no dependency in a pyproject.toml, to install.")
        if self._assignment.network:
            return needs, []
        if needs.beyond_an_index:
            raise SetupFailed(
                f"{needs.file_name} has {shown(needs.beyond_an_index[0])}, which is more than a package's name and "
                "version. That needs a task with a network (--network)."
            )
        if needs.sources:
            without_sources = Requirements(needs.file_name, needs.lines, needs.constraints)
            return without_sources, ["the indexes in [tool.uv] need --network, so the host's own index was used"]
        return needs, []

    def _use_cache_entry(self, needs: Requirements, origin: str) -> Path:
        key = [origin, str(self._isolation.python), self._scripts.package_index or ""]
        key += [*needs.lines, "--constraint", *needs.constraints]
        if needs.sources:
            key.append(repr(needs.sources))
        if self._is_torch_restricted():
            key.append(repr(self._builds))
        return self._caches.use_user_entry(self._folder, self._assignment.user_id, "packages", *key)

    def _move_into_cache(self, entry: Path) -> None:
        with suppress(OSError):  # Another task of this user may just have built the same environment.
            self._environment_in_box.rename(entry)
        self._isolation.create_folder_for_task(self._environment_in_box)
        self._caches.trim()

    def _try_to_install_wheels(self, needs: Requirements) -> bool:
        """Install only wheels from the host's index, and return whether that was enough.

        If it was not and the task has no network, there is nothing else to try, so this raises.
        """
        if needs.beyond_an_index or needs.sources:
            return False
        provisions = Provisions(packages=self._environment_in_box, may_write_packages=True, is_trusted=True)
        # An empty GPUTIDE_FOLDER keeps the borrower's files off Python's path in this trusted step.
        env = self._scripts.variables_for_trusted_step() | {"GPUTIDE_FOLDER": ""}
        try:
            self._install_with_suitable_torch(needs, uv_scripts.INSTALL_WHEELS, provisions, env)
        except SetupFailed as failure:
            if self._assignment.network:
                return False
            hint = "Without --network, only wheels from the host's package index are installed."
            raise SetupFailed(f"{failure} {hint}", failure.log) from None
        return True

    def _install_anything(self, needs: Requirements) -> None:
        """Install from any source. That can run the borrower's code, so it gets only the task's own network."""
        if needs.use_the_folder or needs.sources:
            # uv must read the project's own file, since paths are relative to it and the sources are named in it.
            options = f"--requirement {needs.file_name}"
        else:
            options = uv_scripts.REQUIREMENT_OPTIONS
        env = self._scripts.variables_for_borrower(with_index=not needs.replace_the_default_index)
        env |= self._assignment.env
        provisions = Provisions(packages=self._environment_in_box, may_write_packages=True)
        self._install_with_suitable_torch(needs, f"{uv_scripts.INSTALL_ANYTHING} {options}", provisions, env)

    def _install_with_suitable_torch(
        self, needs: Requirements, script: str, provisions: Provisions, env: dict[str, str]
    ) -> None:
        """Run an installation with each build of PyTorch in turn, until one succeeds."""
        for build in self._builds:
            try:
                self._install_with_build(needs, build, script, provisions, env)
                return
            except SetupFailed as failure:
                last_failure = failure
        if self._is_torch_restricted() and "torch" in last_failure.log:
            raise SetupFailed(f"{last_failure} For PyTorch, {self._describe_suitable_torch()}.", last_failure.log)
        raise last_failure

    def _install_with_build(
        self, needs: Requirements, build: TorchBuild, script: str, provisions: Provisions, env: dict[str, str]
    ) -> None:
        files = {"requirements.txt": "\n".join(needs.lines), "constraints.txt": "\n".join(needs.constraints)}
        if build.older_than:
            files["torch.txt"] = f"torch<{build.older_than}"
            script = f"{script} {uv_scripts.TORCH_CONSTRAINT_OPTION}"
        if build.backend:
            env = {"UV_TORCH_BACKEND": build.backend} | env
        self._scripts.write_files(files)
        self._steps.run(f"Installing {needs.file_name}", self._scripts.command(script), provisions, env)

    def _is_torch_restricted(self) -> bool:
        return self._builds != [torch_builds.ANY]

    def _notes_on_torch(self, environment: Path) -> list[str]:
        torch_folders = list(environment.glob("lib/*/site-packages/torch-*.dist-info"))
        if not torch_folders or not self._is_torch_restricted():
            return []
        version = torch_folders[0].stem.removeprefix("torch-")
        return [f"PyTorch is {version}, and {self._describe_suitable_torch()}"]

    def _describe_suitable_torch(self) -> str:
        suitable = ", or ".join(str(build) for build in self._builds if build != torch_builds.ANY)
        return f"this host's driver and cards call for {suitable}"
