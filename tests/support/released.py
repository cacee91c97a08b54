"""The code of earlier releases, from this repository's history."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import needs

RELEASES = ["89ea40d"]
_ROOT = Path(__file__).parents[2]
_PACKAGES = ["gputide", "predictor", "reservations", "scheduler", "workers"]


class Release:
    """A release, unpacked into `folder`. It runs on today's versions of its dependencies."""

    def __init__(self, commit, folder):
        archive = subprocess.run([needs.program("git"), "archive", commit, *_PACKAGES], cwd=_ROOT, capture_output=True)
        if archive.returncode:
            needs.missing(f"a clone whose history has the release {commit}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(folder)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        self.folder = folder
        # The commands that stand in for `python` and `gputide`.
        self.python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
        self.program = [*self.python, "-m", "gputide"]
