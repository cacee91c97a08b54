"""Creating a task's environment with its Python, and with its conda packages if it has any."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment import task_python
from gputide.agent.environment.builders import torch_builds
from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.builders.sources import PYTHON_MIRROR_VARIABLES, Sources
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.core.projects import pythons
from gputide.core.projects.conda import COMMUNITY_CHANNEL, CondaEnvironment
from gputide.core.projects.detection import Project
from gputide.core.protocol import GpuReport

# The first line lets the project be imported from where it is. It comes last on the path, since a project's
# src/logging.py must not hide the standard library's. The second adds the packages that are installed from its folder.
_PATH_FILE = """\
import os, sys; top = os.getenv('GPUTIDE_FOLDER'); sys.path += [top, top + '/src'] if top else []
import os, site, sys; own = os.getenv('GPUTIDE_OWN_PACKAGES'); version = '%d.%d' % sys.version_info[:2]; \
own and site.addsitedir(own + '/lib/python' + version + '/site-packages')
"""
_ADD_PATH_FILE = """for folder in "$GPUTIDE_ENVIRONMENT"/lib/python*/site-packages; do
    if [ -d "$folder" ]; then cp "$BIN/gputide.pth" "$folder" || exit; fi
done"""
# The arguments are options for `uv venv`.
_CREATE_VENV = f"""uv venv --quiet --relocatable --allow-existing --no-project "$@" "$GPUTIDE_ENVIRONMENT" &&
{_ADD_PATH_FILE}"""
# $1 is the version.
_FETCH_PYTHON = f"""export UV_PYTHON_INSTALL_DIR="$GPUTIDE_ENVIRONMENT/python" &&
uv python install --no-bin "$1" && set -- --managed-python --python "$1" && {_CREATE_VENV}"""
# The arguments are options and packages. micromamba installs only into a folder that looks like an environment.
_CREATE_CONDA = f"""mkdir -p "$GPUTIDE_ENVIRONMENT/conda-meta" && touch "$GPUTIDE_ENVIRONMENT/conda-meta/history" &&
downloads=$(mktemp -d) && trap 'rm -rf "$downloads"' EXIT &&
micromamba install --yes --no-rc --always-copy --override-channels \\
    --root-prefix "$downloads" --prefix "$GPUTIDE_ENVIRONMENT" "$@" &&
{_ADD_PATH_FILE}"""


@dataclass(frozen=True)
class Interpreter:
    """What an environment is made from. Its repr is part of the key of cached environments."""

    version: str = ""
    path: Path | None = None
    """None if it has to be fetched."""
    conda: CondaEnvironment | None = None
    cuda_version: str = ""
    sees_system_packages: bool = False

    @property
    def is_movable(self) -> bool:
        """Whether the environment still works after its folder has got another name."""
        return self.path is not None

    @property
    def minor_version(self) -> str:
        return self.version.rpartition(".")[0]


def usual(path: Path) -> Interpreter:
    return Interpreter(path=path, sees_system_packages=True)


def choose(project: Project, sources: Sources, host_gpus: Sequence[GpuReport]) -> Interpreter:
    if project.conda:
        return _choose_conda(project, project.conda, sources, host_gpus)
    version = task_python.choose(project.python, sources.fetchable_pythons)
    if version is None:
        raise SetupFailed(f"The project asks for {pythons.describe(project.python)}, which this host cannot get.")
    # A project that lists no packages may well rely on those that the owner has installed.
    lists_packages = bool(project.requirements.file_name)
    return Interpreter(version, task_python.installed().get(version), sees_system_packages=not lists_packages)


def _choose_conda(
    project: Project, conda: CondaEnvironment, sources: Sources, host_gpus: Sequence[GpuReport]
) -> Interpreter:
    for channel in conda.channels:
        if sources.micromamba is None or channel.partition("/")[0] not in sources.conda_channels:
            raise SetupFailed(f"This host installs no conda packages from the channel {channel}.")
    specs = list(conda.specs)
    needs_python = (
        project.python or project.has_own_package or project.requirements.lines or project.requirements.lister
    )
    if needs_python and not conda.names_a_python:
        specs.append(f"python{project.python}")
    environment = CondaEnvironment(conda.channels, tuple(specs))
    return Interpreter(conda=environment, cuda_version=torch_builds.newest_cuda(host_gpus))


def create(scripts: Scripts, interpreter: Interpreter, file_name: str = "") -> None:
    """Create the environment in the box."""
    scripts.write_files({"gputide.pth": _PATH_FILE})
    provisions = Provisions(scripts.environment_in_box, may_write_packages=True)
    if interpreter.conda:
        # The step has no GPU. Without this variable, the solver would choose the builds for a machine that has none.
        variables = {"CONDA_OVERRIDE_CUDA": interpreter.cuda_version}
        arguments = _conda_arguments(scripts, interpreter.conda)
        scripts.run_in_sandbox(
            f"Installing {file_name}", _CREATE_CONDA, provisions, arguments=arguments, variables=variables
        )
    elif interpreter.path:
        arguments = ["--python", str(interpreter.path)]
        if interpreter.sees_system_packages:
            arguments.append("--system-site-packages")
        scripts.run_trusted("Making its environment", _CREATE_VENV, provisions, arguments=arguments)
    else:
        _fetch_python(scripts, interpreter, provisions)


def _fetch_python(scripts: Scripts, interpreter: Interpreter, provisions: Provisions) -> None:
    description = f"Fetching Python {interpreter.minor_version}"
    if scripts.sources.fetches_python_with_conda:
        conda = CondaEnvironment((COMMUNITY_CHANNEL,), (f"python={interpreter.minor_version}",))
        scripts.run_trusted(description, _CREATE_CONDA, provisions, arguments=_conda_arguments(scripts, conda))
        return
    variables = {name: os.environ[name] for name in PYTHON_MIRROR_VARIABLES if name in os.environ}
    try:
        scripts.run_trusted(
            description, _FETCH_PYTHON, provisions, arguments=[interpreter.version], variables=variables
        )
    except SetupFailed:
        # The host has offered this very release, so nothing about the task can be the cause.
        raise OSError(f"the host could not fetch Python {interpreter.version}") from None


def _conda_arguments(scripts: Scripts, conda: CondaEnvironment) -> list[str]:
    scripts.add_program(scripts.sources.micromamba, "micromamba")
    channels = [f"--channel={channel}" for channel in conda.channels]
    return [f"--channel-alias={scripts.mirror.conda_url}", *channels, *conda.specs]
