"""Helpers that several of the supervisor's test modules share."""

from pathlib import Path


def unpack_results(results):
    """Return the content of each file by its name. A file that is marked as deleted is empty."""
    contents = {entry.path: b"" for entry in results.entries if entry.kind == "deleted"}
    for entry in results.entries:
        if entry.is_file and entry.sha256:
            contents[entry.path] = Path(results.path_of(entry)).read_bytes()
    return contents


def supervisor_of(process):
    for ancestor in process.parents():
        if "gputide.agent.supervisor" in ancestor.cmdline():
            return ancestor
    raise AssertionError(f"{process} has no supervisor")
