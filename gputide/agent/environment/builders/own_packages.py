"""Installing the packages that are in a task's own folder, beside an environment that other tasks may share."""

from pathlib import Path

from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.core.projects.detection import Project

VARIABLES_FOR_A_BUILD = {
    "SETUPTOOLS_SCM_PRETEND_VERSION": "0.0.0",
    "PDM_BUILD_SCM_VERSION": "0.0.0",
    "POETRY_DYNAMIC_VERSIONING_BYPASS": "0.0.0",
    "UV_DYNAMIC_VERSIONING_BYPASS": "0.0.0",
}
"""Many projects take their version from git, and a task's folder comes without its repository."""

# The arguments are lines of a requirements file. uv reads their paths as relative to the working folder.
_INSTALL = """printf '%s\\n' "$@" | UV_COMPILE_BYTECODE=0 uv pip install --python "$GPUTIDE_ENVIRONMENT/bin/python" \
--prefix "$GPUTIDE_OWN_PACKAGES" --no-deps --no-sources --requirement -"""
_SHOWN_LOG_LINES = 15


def install(scripts: Scripts, project: Project, environment: Path) -> list[str]:
    """Install them, and return notes for the task's log."""
    provisions = Provisions(environment, has_own_packages=True)

    def run(description: str, lines: tuple[str, ...]) -> None:
        scripts.run_in_sandbox(description, _INSTALL, provisions, arguments=lines, variables=VARIABLES_FOR_A_BUILD)

    if local_packages := project.requirements.local_packages:
        run("Installing the packages in its folder", local_packages)
    if not project.has_own_package:
        return []
    try:
        run("Installing the project's own package", ("-e .",))
    except SetupFailed as failure:
        # Many projects have never been built, and run all the same.
        return notes_on_failed_build(failure)
    return ["installed the project's own package, editable"]


def notes_on_failed_build(failure: SetupFailed) -> list[str]:
    last_lines = [line for line in failure.log.splitlines() if line.strip()][-_SHOWN_LOG_LINES:]
    summary = "the project's own package could not be built, so only its folder and src/ are on Python's path:"
    return [summary, *(f"  {line}" for line in last_lines)]
