"""Where the owner lets packages come from. Where nothing is named, each tool is asked for its own default."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gputide.agent.environment import task_python
from gputide.agent.environment.builders import torch_builds
from gputide.core.host_patterns import Endpoint
from gputide.core.projects.conda import COMMUNITY_CHANNEL
from gputide.core.projects.needs import ProjectOffer

DEFAULT_CONDA_CHANNELS = (COMMUNITY_CHANNEL, "pytorch", "nvidia", "bioconda")
PYTHON_MIRROR_VARIABLES = ("UV_PYTHON_INSTALL_MIRROR", "UV_PYTHON_DOWNLOADS_JSON_URL")
_TOOL_TIMEOUT_SECONDS = 60


def find_program(name: str) -> Path | None:
    """Return the program that is beside the agent's Python, or else the one on the PATH."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = shutil.which(name, path=search_path)
    return Path(program).resolve() if program else None


@dataclass(frozen=True)
class Sources:
    uv: Path | None
    """None if this host installs no packages."""
    micromamba: Path | None
    own_index: str | None
    torch_build: str
    conda_channels: Sequence[str]

    @property
    def index(self) -> str:
        return self.own_index or self.usual_index

    @cached_property
    def usual_index(self) -> str:
        """The public index, which uv takes if it is told of no other."""
        options = ["--quiet", "--no-config", "--no-cache", "--offline", "--no-header", "--emit-index-url"]
        output = self._ask(self.uv, "pip", "compile", *options, "--python", str(task_python.find()), "-", env={})
        return output.split()[-1]

    @cached_property
    def conda_server(self) -> str:
        """The address below which the channels are. The owner sets a mirror in micromamba's own settings."""
        output = self._ask(self.micromamba, "config", "list", "channel_alias", "--all", "--json")
        return str(json.loads(output)["channel_alias"])

    @property
    def allows_pytorchs_index(self) -> bool:
        """An owner who has named an index wants no other, except one that `--torch-build` names."""
        names_a_build = self.torch_build not in (torch_builds.AUTO, torch_builds.AS_THE_INDEX_HAS_IT)
        return names_a_build or not self.own_index

    @property
    def fetches_python_with_conda(self) -> bool:
        return self.micromamba is not None and COMMUNITY_CHANNEL in self.conda_channels

    @cached_property
    def fetchable_pythons(self) -> list[str]:
        """The newest release of each version of Python that uv knows, if this host may fetch one."""
        has_python_mirror = any(name in os.environ for name in PYTHON_MIRROR_VARIABLES)
        if self.own_index and not has_python_mirror and not self.fetches_python_with_conda:
            return []
        options = ["--no-config", "--no-cache", "--only-downloads", "--output-format", "json"]
        downloads = json.loads(self._ask(self.uv, "python", "list", *options, "cpython"))
        releases = [download["version"] for download in downloads if download["version"].replace(".", "").isdecimal()]
        return list(dict.fromkeys(releases))

    def offer(self, reachable_hosts: Sequence[str]) -> ProjectOffer:
        if self.uv is None:
            return ProjectOffer()
        indexes = [index for index in (self.usual_index, self.index) if index.startswith("http")]
        return ProjectOffer(
            pythons=(*task_python.installed(), *self.fetchable_pythons),
            hosts=(*reachable_hosts, *(str(Endpoint.of(index)) for index in indexes)),
            conda_channels=tuple(self.conda_channels) if self.micromamba else (),
        )

    def _ask(self, program: Path | None, *arguments: str, env: dict[str, str] | None = None) -> str:
        assert program is not None
        try:
            result = subprocess.run(
                [program, *arguments],
                input="",
                env=env,
                cwd="/",
                capture_output=True,
                text=True,
                check=True,
                timeout=_TOOL_TIMEOUT_SECONDS,
            )
        except subprocess.SubprocessError as error:
            cause = getattr(error, "stderr", None) or error
            raise OSError(f"{program} does not work here: {cause}") from None
        return result.stdout
