"""Installing a project's Python packages with uv, into the environment in the box."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gputide.agent.environment.builders import torch_builds
from gputide.agent.environment.builders.indexes import Routes
from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.builders.torch_builds import TorchBuild
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.core.projects.requirements import HASH_OPTION, Index, Requirements, is_name_and_version, package_name

# The arguments are more options. Like pip, this takes the best version that any of the indexes has.
_INSTALL = 'uv pip install --python "$GPUTIDE_ENVIRONMENT/bin/python" --index-strategy unsafe-best-match "$@"'
# Some packages ship files that are not valid for this Python, which does no harm.
_COMPILE = (
    '"$GPUTIDE_ENVIRONMENT/bin/python" -I -m compileall -qq "$GPUTIDE_ENVIRONMENT"/lib/python*/site-packages; true'
)
_FAILED_REQUEST = re.compile(r"Failed to fetch|Request failed")


@dataclass(frozen=True)
class PackageInstallation:
    scripts: Scripts
    requirements: Requirements
    routes: Routes

    def run(self, builds: Sequence[TorchBuild]) -> None:
        """Try each build of PyTorch in turn. Only the first may be from PyTorch's own index.

        That index is read on the host's own network, and uv starts the environment's Python to do so. So that happens
        only once, before any package or any code of the borrower's has got into the environment.
        """
        assert not any(build.backend for build in builds[1:])
        for build in builds[:-1]:
            with suppress(SetupFailed):
                self._install_with(build)
                return
        try:
            self._install_with(builds[-1])
        except SetupFailed as failure:
            if builds[-1].backend and _FAILED_REQUEST.search(failure.log):
                raise OSError("PyTorch's index does not answer") from None
            is_hosts_choice = list(builds) != [torch_builds.ANY] and not self.routes.pytorchs
            if is_hosts_choice and "torch" in failure.log:
                raise SetupFailed(f"{failure} For PyTorch, {torch_builds.describe(builds)}.", failure.log) from None
            raise

    def _install_with(self, build: TorchBuild) -> None:
        requirements = self.requirements
        if build.older_than:
            requirements = _constrained(requirements, f"torch<{build.older_than}")
        if build.backend:
            if self._is_all_in_wheels(requirements, build.backend):
                self._install_wheels(requirements.lines, requirements, build.backend)
                return
            requirements = self._install_torch_from_its_index(requirements, build)

        *first_choices, last_choice = self._choices_of_indexes()
        for indexes in first_choices:
            with suppress(SetupFailed):
                self._install_in_sandbox(requirements, indexes)
                return
        self._install_in_sandbox(requirements, last_choice)

    def _choices_of_indexes(self) -> list[list[Index]]:
        """A project may name a mirror that only its author's network has, so the host's own index is tried too."""
        followed = self.routes.followed
        required = [index for index in followed if index.is_required or index.is_pytorchs]
        if required == followed:
            return [followed]
        return [required, followed] if self.requirements.is_locked else [followed, required]

    def _install_in_sandbox(self, requirements: Requirements, indexes: Sequence[Index]) -> None:
        pinned_indexes = [index for index in indexes if index.packages]
        index_lines = [f"{index.option} {index.url}" for index in indexes if not index.packages]
        arguments = ["--no-deps"] if requirements.is_locked else []
        if requirements.project_file:
            arguments += ["--requirement", requirements.project_file]
            arguments += [f"--extra={name}" for name in requirements.extras]
            for index in requirements.indexes:
                if index not in pinned_indexes:
                    arguments += [f"--no-sources-package={name}" for name in index.packages]
        replaces_hosts_index = any(index.option == "--index-url" for index in indexes)

        def install(lines: Sequence[str], arguments: Sequence[str]) -> None:
            lists = self._write_lists([*index_lines, *lines], requirements.constraints, requirements.overrides)
            self.scripts.run_in_sandbox(
                f"Installing {requirements.file_name}",
                f"unset UV_DEFAULT_INDEX && {_INSTALL}" if replaces_hosts_index else _INSTALL,
                self._provisions,
                arguments=[*lists, *arguments],
                needs_other_hosts=bool(indexes or requirements.endpoints),
            )

        if requirements.lines or requirements.project_file:
            install(requirements.lines, arguments)
        if requirements.unlocked:
            install(requirements.unlocked, [])

    def _is_all_in_wheels(self, requirements: Requirements, backend: str) -> bool:
        """If wheels by name are all that is needed, uv chooses PyTorch together with the packages that depend on it."""
        lines = (*requirements.lines, *requirements.constraints, *requirements.overrides)
        needs_more = requirements.is_locked or requirements.endpoints or requirements.has_sources_in_folder
        needs_more = needs_more or bool(requirements.project_file and requirements.extras)
        if needs_more or not all(map(is_name_and_version, lines)):
            return False
        with suppress(SetupFailed):
            self._run_with_pytorchs_index(requirements.lines, requirements, backend, "--dry-run")
            return True
        return False

    def _install_torch_from_its_index(self, requirements: Requirements, build: TorchBuild) -> Requirements:
        """Install only PyTorch's own packages, and return the requirements that are left."""
        lines = list(requirements.lines)
        if requirements.is_locked and not self.routes.pytorchs:
            lines = torch_builds.without_the_locked_build(lines)
        torch_lines = [line for line in lines if torch_builds.is_pytorchs(line) and is_name_and_version(line)]
        if "torch" not in map(package_name, torch_lines):
            raise SetupFailed(f"{requirements.file_name} must list torch itself, to get the {build.backend} build.")
        other_lines = [line for line in lines if line not in torch_lines]

        pins = [HASH_OPTION.sub("", line) for line in other_lines] if requirements.is_locked else []
        self._install_wheels(torch_lines, _constrained(requirements, *pins), build.backend)
        # Without this constraint, a package that wants another release would quietly bring one that does not suit.
        installed = f"torch=={find_torch_version(self.scripts.environment_in_box)}"
        return _constrained(replace(requirements, lines=tuple(other_lines)), installed)

    def _install_wheels(self, lines: Sequence[str], requirements: Requirements, backend: str) -> None:
        self._run_with_pytorchs_index(lines, requirements, backend)
        self.scripts.run_in_sandbox("Compiling its packages", _COMPILE, self._provisions)

    def _run_with_pytorchs_index(
        self, lines: Sequence[str], requirements: Requirements, backend: str, *options: str
    ) -> None:
        constraints = [line for line in requirements.constraints if is_name_and_version(line) and "[" not in line]
        overrides = [line for line in requirements.overrides if is_name_and_version(line)]
        lists = self._write_lists(lines, constraints, overrides)
        arguments = [*lists, "--only-binary=:all:", f"--torch-backend={backend}", *options]
        self.scripts.run_trusted(
            f"Installing {requirements.file_name}", _INSTALL, self._provisions, arguments=arguments
        )

    def _write_lists(self, lines: Sequence[str], constraints: Sequence[str], overrides: Sequence[str]) -> list[str]:
        """Write the lists that are not empty into the box, and return the options that name them."""
        options = []
        for name, items in {"requirements": lines, "constraints": constraints, "overrides": overrides}.items():
            if items:
                self.scripts.write_files({f"{name}.txt": "\n".join(items)})
                options.append(f"--{name}={self.scripts.path_for_task('bin')}/{name}.txt")
        return options

    @property
    def _provisions(self) -> Provisions:
        return Provisions(self.scripts.environment_in_box, may_write_packages=True)


def find_torch_version(environment: Path) -> str:
    """Return the version of PyTorch in an environment, or an empty string if it has none."""
    for folder in environment.glob("lib/*/site-packages/torch-*.dist-info"):
        return folder.stem.removeprefix("torch-")
    return ""


def _constrained(requirements: Requirements, *constraints: str) -> Requirements:
    return replace(requirements, constraints=(*requirements.constraints, *constraints))
