"""Taking the agent that the server hands out. Running tasks have their own supervisors, and go on."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gputide.agent.running.server_api import Link
from gputide.agent.setup import unit_file
from gputide.agent.state import state_files
from gputide.agent.state.state_files import Identity
from gputide.core.errors import GputideError
from gputide.core.protocol import ServedAgent


class Upgrade:
    def __init__(self, state_dir: Path) -> None:
        identity = state_files.read(state_dir / "identity.json", Identity)
        if identity is None or not identity.host_id:
            raise GputideError(f"The agent of {state_dir} has not joined a server.")
        self.is_of_the_service = unit_file.option("--state-dir") == str(state_dir)
        if self.is_of_the_service:
            # The service's proxy and certificates are needed to reach the server.
            os.environ.update(unit_file.variables())
        self._link = Link(identity.server, identity.secret)
        self.served: ServedAgent = self._link.served_agent()

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            if self.is_of_the_service:
                self._run_the_install_script(Path(scratch))
            else:
                self._install_into_this_environment(Path(scratch))

    def _run_the_install_script(self, scratch: Path) -> None:
        """It is the server's, so it knows what the new agent needs of the system."""
        script = scratch / "install.sh"
        script.write_bytes(self._link.download("install"))
        if subprocess.run(["sh", script, "--keep-options", "--yes"], check=False).returncode:
            raise GputideError("The agent was not upgraded.")

    def _install_into_this_environment(self, scratch: Path) -> None:
        if importlib.util.find_spec("django"):
            raise GputideError(
                "This environment has the server too, which the agent's wheel would remove. "
                "Upgrade it in the way that you installed it."
            )
        wheel = scratch / self.served.wheel
        wheel.write_bytes(self._link.download(self.served.wheel))
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--force-reinstall", str(wheel)]
        if subprocess.run(command, check=False).returncode:
            raise GputideError("The agent was not upgraded, since pip failed.")
