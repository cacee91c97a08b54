"""Measuring the length and the height of uploaded videos.

FFmpeg reads them in a separate process, because a file that cannot be trusted may crash or hang it.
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

_MAX_SECONDS = 120
_MAX_MEMORY_BYTES = 2 * 2**30


class Video(Struct, frozen=True):
    """The measurements of a video. One that cannot be read has no frames."""

    path: str
    """The video's path inside its archive, if it is in one."""
    frames: int = 0
    height: int = 0


def probe(files: Sequence[tuple[Path, bool]]) -> list[list[Video]]:
    """Return the videos in each file. A file comes with whether it is an archive of videos, rather than one video.

    If a video crashes the decoder, it counts as unreadable, and a new process goes on with the files after it.
    """
    results: list[list[Video]] = []
    while len(results) < len(files):
        process = _run_decoder(files[len(results) :])
        results += [msgspec.json.decode(line, type=list[Video]) for line in process.stdout.splitlines()]
        was_killed = process.returncode < 0
        if was_killed and len(results) < len(files):
            _, is_archive = files[len(results)]
            if is_archive:
                raise InputError("A video in the archive crashes the decoder. Send the videos as single files.")
            results.append([Video(path="")])
    return results


def _run_decoder(files: Sequence[tuple[Path, bool]]) -> subprocess.CompletedProcess[bytes]:
    command = [sys.executable, "-P", "-m", __name__]
    request = msgspec.json.encode([(str(path), is_archive) for path, is_archive in files])
    try:
        process = subprocess.run(command, input=request, capture_output=True, timeout=_MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError("Reading the videos takes too long. Send them in a tar that is not compressed.") from None
    if process.returncode > 0:
        raise RuntimeError(process.stderr.decode(errors="replace"))
    return process


def _measure_archive(archive: IO[bytes]) -> Iterator[Video]:
    for member in archives.members(archive):
        if member.kind != "file" or not is_video(PurePosixPath(member.path)):
            continue
        if content := member.open():
            with content:
                yield _measure_video(content, member.path)


def _measure_video(file: IO[bytes], path: str = "") -> Video:
    import av  # Only the separate process loads FFmpeg.

    try:
        with open_video(file) as container:
            stream = container.streams.video[0]
            first_frame = next(container.decode(stream))
            frames = stated_frames(container)
            if frames <= 0:
                container.seek(0)
                frames = sum(1 for packet in container.demux(stream) if packet.size > 0)
            return Video(path, frames, first_frame.height)
    except (av.FFmpegError, IndexError, StopIteration, MemoryError, *archives.DAMAGE_ERRORS):
        return Video(path)


def main() -> None:
    """Read a list of files from standard input, and print a line of JSON with the videos of each."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    for path, is_archive in msgspec.json.decode(sys.stdin.buffer.read()):
        with Path(path).open("rb") as file:
            videos = list(_measure_archive(file)) if is_archive else [_measure_video(file)]
        print(json.dumps(msgspec.to_builtins(videos)), flush=True)


if __name__ == "__main__":
    main()
