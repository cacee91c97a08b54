"""Preparing a task before its reservation starts: its image, its models, its environment and its set-up command.

Most steps may run the borrower's code, so they run in the task's sandbox and reach the owner's sources through a
mirror. A trusted step has the host's own network. It fetches a model, a Python or a build of PyTorch by name, and runs
nothing of the borrower's.
"""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gputide.agent.environment.add_ons.writing import write_add_ons
from gputide.agent.environment.builders import interpreters, mirror, models, own_packages
from gputide.agent.environment.builders.environments import EnvironmentBuilder
from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.builders.sources import Sources
from gputide.agent.environment.caches import Caches
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.preparation_steps import SetupFailed, StepRunner
from gputide.agent.environment.provisions import Provisions
from gputide.agent.environment.stand_ins import writing
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.errors import InputError
from gputide.core.projects import detection
from gputide.core.projects.detection import Project
from gputide.core.projects.folder import ProjectFolder
from gputide.core.projects.needs import ProjectOffer
from gputide.core.projects.requirements import Requirements
from gputide.core.protocol import Assignment, GpuReport


@dataclass(frozen=True)
class Preparer:
    """Prepares tasks, with the owner's settings."""

    isolation: Isolation
    caches: Caches
    sources: Sources

    @cached_property
    def offer(self) -> ProjectOffer:
        return self.sources.offer(self.isolation.reachable_hosts)

    def prepare(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        *,
        host_gpus: Sequence[GpuReport],
        datasets: Mapping[str, Path],
        abort_check: Callable[[], None],
    ) -> Provisions:
        """Run every step that the task needs. `abort_check` is called meanwhile, and may raise to abandon them."""
        steps = StepRunner(self.isolation, folder, assignment, abort_check)
        self.isolation.fetch_image(assignment, abort_check)
        model_cache = self.caches.use_user_entry(folder, assignment.user_id, "models")
        self.isolation.create_folder_for_task(model_cache)
        abort_check()  # The check on disk space records the models' size here, before anything adds to it.

        provisions = Provisions(models=model_cache, datasets=datasets)
        can_install = not assignment.image and self.sources.uv is not None
        if assignment.install or assignment.hub_models or (assignment.setup and can_install):
            with mirror.serving(self.sources) as served:
                provisions = self._prepare_with_tools(Scripts(steps, self.sources, served), provisions, host_gpus)
        elif assignment.setup:
            provisions = _with_notes(provisions, [], printed=_run_setup_command(steps, provisions, {}))
        writing.write_stand_ins(self.isolation, folder, assignment, has_environment=provisions.packages is not None)
        write_add_ons(folder)
        return _with_notes(provisions, self._notes_on_the_network(assignment, provisions))

    def _prepare_with_tools(
        self, scripts: Scripts, provisions: Provisions, host_gpus: Sequence[GpuReport]
    ) -> Provisions:
        assignment = scripts.steps.assignment
        assert provisions.models is not None
        for model_name in assignment.hub_models:
            models.fetch(scripts, model_name, provisions.models)
        if assignment.install:
            provisions = self._install_project(scripts, provisions, host_gpus)
        if assignment.setup:
            provisions = replace(provisions, packages=_create_private_environment(scripts, provisions.packages))
            for_setup = replace(provisions, may_write_packages=True, forwarded_ports=[scripts.mirror.server_port])
            printed = _run_setup_command(scripts.steps, for_setup, scripts.variables_for_borrower())
            provisions = _with_notes(provisions, [], printed=printed)
        return provisions

    def _install_project(self, scripts: Scripts, provisions: Provisions, host_gpus: Sequence[GpuReport]) -> Provisions:
        project = _read_project(scripts.steps.folder, scripts.steps.assignment)
        scripts.add_uv()
        builder = EnvironmentBuilder(scripts, self.caches, project, host_gpus)
        try:
            environment = builder.provide()
        except SetupFailed as failure:
            raise SetupFailed(str(failure), _as_log_lines(builder.notes) + failure.log) from None
        notes = builder.notes + own_packages.install(scripts, project, environment)
        notes += [note.removesuffix(".") for note in project.notes]
        installed = replace(
            provisions,
            packages=environment,
            has_own_packages=project.has_own_package or bool(project.requirements.local_packages),
            variables=project.conda.variables if project.conda else {},
        )
        return _with_notes(installed, notes)

    def _notes_on_the_network(self, assignment: Assignment, provisions: Provisions) -> list[str]:
        if assignment.network and self.isolation.allowed_hosts:
            return [f"the host's owner lets the task reach only {', '.join(self.isolation.allowed_hosts)}"]
        if provisions.preamble and not assignment.network:
            return ["the task has no network, so well-known tools are told to work offline"]
        return []


def _read_project(folder: AttemptFolder, assignment: Assignment) -> Project:
    if assignment.requirements:
        return Project(Requirements("the template's software", tuple(assignment.requirements)))
    try:
        project = detection.read(
            ProjectFolder(folder.work),
            assignment.command,
            install_from=assignment.install_from,
            python=assignment.python,
        )
    except InputError as error:
        raise SetupFailed(str(error)) from None
    if not project.declares_anything:
        raise SetupFailed("There is no requirements.txt, and no other file that says what to install.")
    return project


def _create_private_environment(scripts: Scripts, installed: Path | None) -> Path:
    """Give the set-up command an environment in the box, so that what it installs does not reach the cache.

    It begins as a copy of the `installed` one, if there is one.
    """
    private = scripts.environment_in_box
    if installed is None:
        interpreters.create(scripts, interpreters.usual(scripts.steps.isolation.python))
    elif installed != private:
        subprocess.run(["cp", "-a", "--remove-destination", f"{installed}/.", private], check=True)
    return private


def _run_setup_command(steps: StepRunner, provisions: Provisions, tool_variables: dict[str, str]) -> str:
    """Run the borrower's set-up command, and return the text about it for the task's log."""
    assignment = steps.assignment
    command = ["sh", "-c", assignment.setup]
    env = tool_variables | assignment.env
    step_provisions = replace(provisions, preamble="")
    output = steps.run("Its set-up command", command, step_provisions, env, has_network=assignment.network).rstrip()
    done_note = "[gputide: set-up is done]\n"
    return f"{output}\n{done_note}" if output else done_note


def _with_notes(provisions: Provisions, notes: Sequence[str], printed: str = "") -> Provisions:
    return replace(provisions, preamble=provisions.preamble + printed + _as_log_lines(notes))


def _as_log_lines(notes: Sequence[str]) -> str:
    return "".join(f"[gputide: {note}]\n" for note in notes)
