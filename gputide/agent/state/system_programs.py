"""Running the system's programs while the agent is installed or removed."""

import subprocess
from pathlib import Path

from gputide.core.errors import GputideError


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GputideError(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")
