"""Finding and measuring the videos among a task's inputs."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec
from django.conf import settings
from msgspec.structs import replace

from gputide.core import bundles
from gputide.core.errors import InputError, shown
from gputide.core.units import counted
from gputide.templates import videos
from gputide.templates.shipped.detect_objects import SUFFIXES, is_video
from gputide.templates.videos import Video
from reservations.models import Input
from reservations.services.base import disk_reserve
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.files import folders
from reservations.services.store.readers import Reader

_MAX_PATHS_NAMED = 10
_COPIED_BYTES_AT_ONCE = 2**30


class _File(NamedTuple):
    """A video, or an archive that may have videos."""

    sha256: str
    size_bytes: int
    is_archive: bool = False
    path: str = ""
    """Its path, if it is in a folder."""


def describe(inputs: Sequence[Input]) -> tuple[dict[str, float], list[str]]:
    """Return facts about the videos for the predictor, and sentences about them for the borrower."""
    try:
        videos_by_path = _find_videos(inputs)
    except InputError as error:
        raise Invalid("inputs", str(error)) from None
    readable = [video for video in videos_by_path.values() if video.frames]
    unreadable_paths = [path for path, video in videos_by_path.items() if not video.frames]
    if not videos_by_path:
        raise Invalid("inputs", f"It needs at least one video ({', '.join(sorted(SUFFIXES))}).")
    if not readable:
        raise Invalid("inputs", f"No video can be read: {_list_paths(unreadable_paths)}.")

    frames = sum(video.frames for video in readable)
    mean_height = round(sum(video.height * video.frames for video in readable) / frames)
    heights = {video.height for video in readable}
    on_average = " on average" if len(heights) > 1 else ""
    notes = [f"{counted(len(readable), 'video')}: {counted(frames, 'frame')}, {mean_height:,} pixels high{on_average}."]
    if unreadable_paths:
        notes.append(f"Cannot be read, and will be skipped: {_list_paths(unreadable_paths)}.")
    return {"frames": frames, "height": mean_height, "videos": len(readable)}, notes


def _list_paths(paths: Sequence[str]) -> str:
    named = ", ".join(shown(path) for path in paths[:_MAX_PATHS_NAMED])
    if len(paths) > _MAX_PATHS_NAMED:
        return f"{named} and {len(paths) - _MAX_PATHS_NAMED:,} more"
    return named


def _find_videos(inputs: Sequence[Input]) -> dict[str, Video]:
    """Return the videos by their paths in the task's folder."""
    candidates = [task_input for task_input in inputs if task_input.unpack or is_video(PurePosixPath(task_input.path))]
    _probe_new_uploads(candidates)
    videos_by_path = {}
    for task_input in candidates:
        stored_videos = task_input.upload.videos[_probe_key(task_input)]
        for video in msgspec.convert(stored_videos, list[Video]):
            path = PurePosixPath(task_input.path, video.path)
            if is_video(path):
                videos_by_path[str(path)] = video
    return videos_by_path


def _probe_new_uploads(inputs: Sequence[Input]) -> None:
    """Store with each upload the videos that it holds, so that it is read only once."""
    unprobed = [task_input for task_input in inputs if _probe_key(task_input) not in task_input.upload.videos]
    if not unprobed:
        return
    with Reader(unprobed[0].upload.user_id) as reader:
        files_by_input = [_list_files(reader, task_input) for task_input in unprobed]
        videos_by_file = _probe(reader, {file for files in files_by_input for file in files})
    for task_input, files in zip(unprobed, files_by_input, strict=True):
        found = [replace(video, path=file.path or video.path) for file in files for video in videos_by_file[file]]
        task_input.upload.videos[_probe_key(task_input)] = msgspec.to_builtins(found)
        task_input.upload.save(update_fields=["videos"])


def _list_files(reader: Reader, task_input: Input) -> list[_File]:
    upload = task_input.upload
    if not upload.is_folder:
        return [_File(upload.sha256, upload.size_bytes, is_archive=task_input.unpack)]
    entries = chain.from_iterable(folders.read_pages(reader, upload))
    video_entries = [entry for entry in entries if entry.is_file and is_video(PurePosixPath(entry.path))]
    return [_File(entry.sha256, entry.size_bytes, path=entry.path) for entry in video_entries]


def _probe(reader: Reader, files: set[_File]) -> dict[_File, list[Video]]:
    """The decoder has no access to the store, so it is given temporary copies, a few at a time."""
    videos_by_file: dict[_File, list[Video]] = {}
    for group in bundles.in_groups([(file, file.size_bytes) for file in files], max_bytes=_COPIED_BYTES_AT_ONCE):
        if shortage := disk_reserve.find_shortage(sum(file.size_bytes for file in group)):
            raise Conflict("server_disk_full", shortage)
        with ExitStack() as stack:
            copies = []
            for file in group:
                copy = stack.enter_context(tempfile.NamedTemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))
                copy.writelines(reader.read(reader.locate_hash(file.sha256)))
                copy.flush()
                copies.append((Path(copy.name), file.is_archive))
            videos_by_file |= zip(group, videos.probe(copies), strict=True)
    return videos_by_file


def _probe_key(task_input: Input) -> str:
    """One upload can be read as an archive or as a plain file, and has a result for each."""
    return "archive" if task_input.unpack else "file"
