"""Telling whether a host runs the agent that its server hands out."""

import hashlib
from functools import cache
from pathlib import Path

import gputide


@cache
def agent_version() -> str:
    """Return the release with a digest of its code, like `0.1.0+3fa2b1c9`. Code also changes between releases."""
    package = Path(gputide.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{gputide.__version__}+{digest.hexdigest()[:8]}"
