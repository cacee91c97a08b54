"""Packing the agent as a wheel, from this server's own files and its own package metadata."""

import email
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import gputide

NAME = f"gputide-{gputide.__version__}-py3-none-any.whl"


@cache
def build() -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        contents = Path(scratch, "contents")
        package = Path(gputide.__file__).parent
        shutil.copytree(package, contents / "gputide", ignore=shutil.ignore_patterns("__pycache__"))
        _write_metadata(contents / f"gputide-{gputide.__version__}.dist-info")
        command = [sys.executable, "-m", "wheel", "pack", str(contents), "--dest-dir", scratch]
        subprocess.run(command, check=True, capture_output=True)
        return Path(scratch, NAME).read_bytes()


def _write_metadata(folder: Path) -> None:
    folder.mkdir()
    installed = metadata.distribution("gputide")
    for name in ("WHEEL", "entry_points.txt"):
        (folder / name).write_text(installed.read_text(name) or "", encoding="utf-8")
    # A host also needs what the `host` extra has. Each requirement stays as the project wrote it, for pip to judge.
    headers = email.message_from_string(installed.read_text("METADATA") or "")
    headers["Requires-Dist"] = "gputide[host]"
    headers.set_payload("")
    (folder / "METADATA").write_text(headers.as_string(), encoding="utf-8")
