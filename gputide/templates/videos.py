"""The length and height of uploaded videos.

FFmpeg reads them in a process of its own, since strangers' files may crash or hang it.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec
from msgspec import Struct

from gputide.core import archives
from gputide.core.errors import InputError
from gputide.templates.shipped.detect_objects import is_video, open_video, stated_frames

_MAX_SECONDS, _MAX_MEMORY_BYTES = 120, 2 * 2**30


class Video(Struct, frozen=True):
    """One that cannot be read has no frames."""

    path: str
    """Inside its archive, if it is in one."""
    frames: int = 0
    height: int = 0


def probe(files: Sequence[tuple[Path, bool]]) -> list[list[Video]]:
    """Each file is a video, or else is marked as an archive with videos in it."""
    found: list[list[Video]] = []
    while rest := [(str(path), is_archive) for path, is_archive in files[len(found) :]]:
        command = [sys.executable, "-P", "-m", __name__]
        try:
            done = subprocess.run(command, input=msgspec.json.encode(rest), capture_output=True, timeout=_MAX_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError("Reading the videos takes too long. Send them in a tar that is not compressed.") from None
        if done.returncode > 0:
            raise RuntimeError(done.stderr.decode(errors="replace"))
        found += [msgspec.json.decode(line, type=list[Video]) for line in done.stdout.splitlines()]
        if done.returncode and len(found) < len(files):
            if files[len(found)][1]:
                raise InputError("A video in the archive crashes the decoder. Send the videos as single files.")
            found.append([Video("")])
    return found


def _videos(file: IO[bytes], *, is_archive: bool) -> Iterator[Video]:
    if not is_archive:
        yield _measure("", file)
        return
    for member in archives.members(file):
        if member.kind == "file" and is_video(PurePosixPath(member.path)) and (content := member.open()):
            with content:
                yield _measure(member.path, content)


def _measure(path: str, file: IO[bytes]) -> Video:
    import av

    try:
        with open_video(file) as container:
            stream = container.streams.video[0]
            height = next(container.decode(stream)).height
            if (frames := stated_frames(container)) <= 0:
                container.seek(0)
                frames = sum(packet.size > 0 for packet in container.demux(stream))
            return Video(path, frames, height)
    except (av.FFmpegError, IndexError, StopIteration, MemoryError, *archives.DAMAGE):
        return Video(path)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    for path, is_archive in msgspec.json.decode(sys.stdin.buffer.read()):
        with Path(path).open("rb") as file:
            print(json.dumps(msgspec.to_builtins(list(_videos(file, is_archive=is_archive)))), flush=True)


if __name__ == "__main__":
    main()
