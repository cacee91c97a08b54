"""Helpers that several of the supervisor's test modules share."""

import io
import tarfile


def unpack_results(results):
    """Return the content of each file in the results' tar, by its name."""
    data = b"".join(results.tar())
    assert len(data) == results.size_bytes
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def supervisor_of(process):
    for ancestor in process.parents():
        if "gputide.agent.supervisor" in ancestor.cmdline():
            return ancestor
    raise AssertionError(f"{process} has no supervisor")
