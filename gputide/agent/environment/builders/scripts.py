"""Running the shell scripts that build an environment in a task's box, with the files and variables that they need.

In each script, $PYTHON is the host's usual Python, $BIN is the box's `bin` folder and $RUN is its `run` folder.
$GPUTIDE_ENVIRONMENT is the environment, if the step is given one.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import certifi

from gputide.agent.environment.builders.mirror import Mirror
from gputide.agent.environment.builders.sources import Sources
from gputide.agent.environment.preparation_steps import SetupFailed, StepRunner
from gputide.agent.environment.provisions import Provisions
from gputide.agent.environment.task_variables import SYSTEM_PATH

_BASE_VARIABLES = {
    "UV_NO_CONFIG": "1",
    "UV_NO_CACHE": "1",
    "UV_PYTHON_DOWNLOADS": "manual",
    "UV_SYSTEM_CERTS": "1",
    "UV_COMPILE_BYTECODE": "1",
    "UV_HTTP_TIMEOUT": "180",
}
# A task has no ssh key, so a repository that is named with ssh is fetched over HTTPS.
_GIT_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "url.https://.insteadOf",
    "GIT_CONFIG_VALUE_0": "ssh://git@",
}
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
# These are meant for the task. In an installation they would send the tools to places that they cannot reach.
_TOOL_SETTING = re.compile(r"(UV|PIP|CONDA|MAMBA|PYTHON).*|PATH|HOME|.*_PROXY", re.IGNORECASE)
_HELPER_SCRIPTS = {
    "pip": '#!/bin/sh\nexec uv pip "$@"\n',
    "git-askpass": """#!/bin/sh
case $1 in
    Username*) echo "${GIT_USER:-oauth2}" ;;
    *) echo "${GIT_TOKEN:-${GITHUB_TOKEN:-${GH_TOKEN:-$GITLAB_TOKEN}}}" ;;
esac
""",
}
# An earlier step may have run the borrower's code, which can leave settings in its home and in the task's folder.
_AWAY_FROM_THE_BORROWERS_FILES = "HOME=$(mktemp -d) && cd / &&"


@dataclass(frozen=True)
class Scripts:
    steps: StepRunner
    sources: Sources
    mirror: Mirror

    @property
    def environment_in_box(self) -> Path:
        return self.steps.folder.box / "packages"

    def write_files(self, texts_by_name: Mapping[str, str]) -> None:
        """Put files into the box's `bin` folder. A task cannot write there, so no link of its own can divert them."""
        for name, text in texts_by_name.items():
            path = self.steps.folder.box / "bin" / name
            path.write_text(text)
            path.chmod(0o755)

    def add_program(self, program: Path | None, name: str) -> None:
        if program is None:
            raise OSError(f"this host has no {name} for tasks")
        in_box = self.steps.folder.box / "bin" / name
        if not in_box.exists():
            try:
                in_box.hardlink_to(program)
            except OSError:
                shutil.copy(program, in_box)

    def add_uv(self) -> None:
        self.add_program(self.sources.uv, "uv")
        self.write_files(_HELPER_SCRIPTS)

    def run_in_sandbox(
        self,
        description: str,
        script: str,
        provisions: Provisions,
        *,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        needs_other_hosts: bool = False,
    ) -> str:
        """Run a script that may run the borrower's code. It reaches the mirror, and any hosts that the owner lists."""
        assignment = self.steps.assignment
        isolation = self.steps.isolation
        borrowers_variables = {
            name: value
            for name, value in assignment.env.items()
            if assignment.network or not _TOOL_SETTING.fullmatch(name)
        }
        env = self.variables_for_borrower() | self._script_variables() | dict(variables or {}) | borrowers_variables
        has_network = assignment.network or bool(isolation.allowed_hosts) or needs_other_hosts
        provisions = replace(provisions, forwarded_ports=[self.mirror.server_port])
        return self._run(description, ["sh", "-c", script, "sh", *arguments], provisions, env, has_network=has_network)

    def run_trusted(
        self,
        description: str,
        script: str,
        provisions: Provisions,
        *,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> str:
        """Run a script on the host's own network. It must run nothing of the borrower's, and be given only names."""
        env = self._tool_variables() | self._script_variables() | self._connection_variables() | dict(variables or {})
        # To compile bytecode, uv would start the environment's Python, which runs any .pth file of a wheel.
        env |= {"UV_COMPILE_BYTECODE": "0", "PATH": f"{self.path_for_task('bin')}:{SYSTEM_PATH}"}
        command = ["sh", "-c", f"{_AWAY_FROM_THE_BORROWERS_FILES} {script}", "sh", *arguments]
        return self._run(description, command, replace(provisions, is_trusted=True), env, trusted_secrets=secrets)

    def variables_for_borrower(self) -> dict[str, str]:
        """Return the variables with which uv, pip and git work in a step that runs the borrower's code."""
        return self._tool_variables() | _GIT_VARIABLES | {"GIT_ASKPASS": f"{self.path_for_task('bin')}/git-askpass"}

    def _run(
        self,
        description: str,
        command: list[str],
        provisions: Provisions,
        env: Mapping[str, str],
        *,
        has_network: bool = False,
        trusted_secrets: Mapping[str, str] | None = None,
    ) -> str:
        self.add_uv()
        self.mirror.outages.clear()
        try:
            return self.steps.run(
                description, command, provisions, env, has_network=has_network, trusted_secrets=trusted_secrets
            )
        except SetupFailed:
            self.mirror.raise_if_a_source_is_down()
            raise

    def _tool_variables(self) -> dict[str, str]:
        return _BASE_VARIABLES | {"UV_DEFAULT_INDEX": self.mirror.index_url, "PIP_INDEX_URL": self.mirror.index_url}

    def _script_variables(self) -> dict[str, str]:
        return {
            "PYTHON": str(self.steps.isolation.python),
            "BIN": self.path_for_task("bin"),
            "RUN": self.path_for_task("run"),
            # This keeps the task's files off Python's path, where one could hide a module that a tool needs.
            "GPUTIDE_FOLDER": "",
        }

    def _connection_variables(self) -> dict[str, str]:
        """Return the owner's proxy and private authority."""
        variables = {name: value for name, value in os.environ.items() if name.upper() in _PROXY_VARIABLES}
        owners_exceptions = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, ["127.0.0.1", owners_exceptions]))
        if private_authority := os.environ.get("SSL_CERT_FILE"):
            bundle = self.steps.folder.box / "bin/authorities.pem"
            bundle.write_bytes(Path(certifi.where()).read_bytes() + b"\n" + Path(private_authority).read_bytes())
            bundle.chmod(0o644)
            variables["SSL_CERT_FILE"] = f"{self.path_for_task('bin')}/{bundle.name}"
        return variables

    def path_for_task(self, name: str) -> str:
        return self.steps.isolation.path_for_task(self.steps.folder, name)
