"""Choosing the Python for tasks. The install script follows the same rule when it installs that Python's headers."""

import subprocess
import sys
from functools import cache
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin")
# Current releases of PyTorch and NumPy need 3.10, and RHEL 9's python3 is 3.9.
_VERSION_CHECK_SCRIPT = "import sys; sys.exit(sys.version_info < (3, 10))"


@cache
def find() -> Path:
    """Return the system's python3 if it is recent enough, or else the one behind the agent's own environment."""
    if sys.platform == "linux":
        for folder in _SYSTEM_FOLDERS:
            candidate = Path(folder, "python3").resolve()
            if candidate.exists() and candidate.is_relative_to("/usr") and _is_recent(candidate):
                return candidate
    return Path(sys.executable).resolve()


def _is_recent(python: Path) -> bool:
    result = subprocess.run([python, "-I", "-S", "-c", _VERSION_CHECK_SCRIPT], capture_output=True, check=False)
    return result.returncode == 0
