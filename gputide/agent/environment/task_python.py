"""Which Python tasks get. The install script follows the same rule when it installs that Python's headers."""

import subprocess
import sys
from functools import cache
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin")
# Current releases of PyTorch and NumPy need 3.10, and RHEL 9's python3 is 3.9.
_IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 10))"


@cache
def find() -> Path:
    """The system's python3 if it is recent enough, or else the one that the agent's own environment was made from."""
    for folder in _SYSTEM_FOLDERS if sys.platform == "linux" else ():
        candidate = Path(folder, "python3").resolve()
        if candidate.exists() and candidate.is_relative_to("/usr") and _is_recent(candidate):
            return candidate
    return Path(sys.executable).resolve()


def _is_recent(python: Path) -> bool:
    return subprocess.run([python, "-I", "-S", "-c", _IS_RECENT], capture_output=True, check=False).returncode == 0
