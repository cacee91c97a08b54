"""Upgrading to the agent that the server hands out. Running tasks have their own supervisors, and go on."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gputide.agent.running.server_api import ServerApi
from gputide.agent.setup import unit_file
from gputide.agent.state import state_files
from gputide.core.errors import GputideError
from gputide.core.protocol import ServedAgent


class Upgrade:
    def __init__(self, state_dir: Path) -> None:
        identity = state_files.read_identity(state_dir)
        if identity is None or not identity.host_id:
            raise GputideError(f"The agent of {state_dir} has not joined a server.")
        self.is_for_the_service = unit_file.read_option("--state-dir") == str(state_dir)
        if self.is_for_the_service:
            # The service's proxy and certificates are needed to reach the server.
            os.environ.update(unit_file.read_variables())
        self._server = ServerApi(identity.server, identity.secret)
        self.served: ServedAgent = self._server.served_agent()

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as temporary_folder:
            if self.is_for_the_service:
                self._run_the_install_script(Path(temporary_folder))
            else:
                self._install_into_this_environment(Path(temporary_folder))

    def _run_the_install_script(self, temporary_folder: Path) -> None:
        """Run the server's install script, which knows what the new agent needs from the system."""
        script = temporary_folder / "install.sh"
        script.write_bytes(self._server.download("install"))
        result = subprocess.run(["sh", script, "--keep-options", "--yes"], check=False)
        if result.returncode:
            raise GputideError("The agent was not upgraded.")

    def _install_into_this_environment(self, temporary_folder: Path) -> None:
        if importlib.util.find_spec("django"):
            raise GputideError(
                "This environment has the server too, which the agent's wheel would remove. "
                "Upgrade it in the way that you installed it."
            )
        wheel = temporary_folder / self.served.wheel
        wheel.write_bytes(self._server.download(self.served.wheel))
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--force-reinstall", str(wheel)]
        result = subprocess.run(command, check=False)
        if result.returncode:
            raise GputideError("The agent was not upgraded, since pip failed.")
