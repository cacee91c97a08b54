"""Running the system's programs while the agent is installed or removed."""

import subprocess
from pathlib import Path

from gputide.core.errors import GputideError


def run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        command_line = " ".join(map(str, command))
        raise GputideError(f"`{command_line}` failed: {result.stderr.strip()}")
