"""The shell scripts that run uv in a task's box, and the files and variables that they need.

In each script, $1 is the task's Python and $2 is the box's `bin` folder.
"""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import certifi
import httpx

from gputide.agent.environment.isolation import Isolation
from gputide.agent.state.state_files import AttemptFolder

# $3 is an optional flag for `uv venv`.
CREATE_ENVIRONMENT = """\
uv venv --quiet --relocatable --allow-existing --no-project --python "$1" $3 "$VIRTUAL_ENV" &&
cp "$2/gputide.pth" "$VIRTUAL_ENV"/lib/*/site-packages/"""
REQUIREMENT_OPTIONS = '--requirement "$2/requirements.txt" --constraint "$2/constraints.txt"'
TORCH_CONSTRAINT_OPTION = '--constraint "$2/torch.txt"'
INSTALL_WHEELS = f"cd / && {CREATE_ENVIRONMENT} && uv pip install --only-binary :all: {REQUIREMENT_OPTIONS}"
INSTALL_ANYTHING = f"{CREATE_ENVIRONMENT} && uv pip install --index-strategy unsafe-best-match"
# $3 is the model's name. No pickled weights and no code are fetched. A model is marked once it is complete, so a host
# that has it does not need the hub.
FETCH_MODEL = """cd / && test -e "$HF_HOME/fetched/$3/.whole" || {
uv tool run --quiet --no-build --python "$1" --from 'huggingface-hub>=1,<3' hf download --quiet "$3" \\
--include '*.safetensors' --include '*.json' --include '*.txt' --include '*.model' &&
mkdir -p "$HF_HOME/fetched/$3/.whole"; }"""

BASE_VARIABLES = {"UV_NO_CONFIG": "1", "UV_NO_CACHE": "1", "UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": "1"}
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_PIP_SCRIPT = '#!/bin/sh\nexec uv pip "$@"\n'
# The project is not installed, so this .pth file lets it be imported from where it is. It comes last on the path,
# since a project's src/logging.py must not hide the standard library's.
_PROJECT_PTH = "import os, sys; top = os.getenv('GPUTIDE_FOLDER'); sys.path += [top, top + '/src'] if top else []\n"


def find_uv() -> Path | None:
    """Return the uv that is beside the agent's Python, or else the one on the PATH."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = shutil.which("uv", path=search_path)
    return Path(program).resolve() if program else None


@dataclass(frozen=True)
class UvScripts:
    """Prepares one attempt's box for the scripts.

    Files go into the box's `bin` folder. A task cannot write there, so no link of its making can redirect them.
    """

    isolation: Isolation
    folder: AttemptFolder
    uv: Path | None
    package_index: str | None

    def write_files(self, extra_files: Mapping[str, str] | None = None) -> None:
        """Put uv into the box, with the files that every script needs and any others by name."""
        if self.uv is None:
            raise OSError("this host installs no packages")
        bin_folder = self.folder.box / "bin"
        uv_in_box = bin_folder / "uv"
        if not uv_in_box.exists():
            try:
                uv_in_box.hardlink_to(self.uv)
            except OSError:
                shutil.copy(self.uv, uv_in_box)
        files = {"pip": _PIP_SCRIPT, "gputide.pth": _PROJECT_PTH}
        files.update(extra_files or {})
        for name, text in files.items():
            (bin_folder / name).write_text(text)
            (bin_folder / name).chmod(0o755)

    def command(self, script: str, *extra_arguments: str) -> list[str]:
        """Return the command that runs a script. The extra arguments begin at $3."""
        bin_for_task = self.isolation.path_for_task(self.folder, "bin")
        return ["sh", "-c", script, "sh", str(self.isolation.python), bin_for_task, *extra_arguments]

    def variables_for_trusted_step(self) -> dict[str, str]:
        """Return variables with the owner's index, and the proxy and private authority that uv needs to reach it."""
        variables = dict(BASE_VARIABLES)
        for name, value in os.environ.items():
            if name.upper() in _PROXY_VARIABLES:
                variables[name] = value
        if self.package_index:
            variables["UV_DEFAULT_INDEX"] = self.package_index
        if private_authority := os.environ.get("SSL_CERT_FILE"):
            variables["SSL_CERT_FILE"] = self._write_certificate_bundle(Path(private_authority))
        return variables

    def variables_for_borrower(self, *, with_index: bool = True) -> dict[str, str]:
        """Return variables for a step that runs the borrower's code. The index's address comes without its password.

        The host's index would override one that the project names, so it can be left out.
        """
        variables = dict(BASE_VARIABLES)
        if self.package_index and with_index:
            variables["UV_DEFAULT_INDEX"] = str(httpx.URL(self.package_index).copy_with(userinfo=b""))
        return variables

    def _write_certificate_bundle(self, private_authority: Path) -> str:
        """Write the public authorities and the owner's into one file, and return where a step finds it."""
        bundle = self.folder.box / "bin/authorities.pem"
        public_certificates = Path(certifi.where()).read_bytes()
        bundle.write_bytes(public_certificates + b"\n" + private_authority.read_bytes())
        bundle.chmod(0o644)
        bin_for_task = self.isolation.path_for_task(self.folder, "bin")
        return f"{bin_for_task}/{bundle.name}"
