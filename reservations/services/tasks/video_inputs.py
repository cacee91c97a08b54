"""Finding and measuring the videos among a task's inputs."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import msgspec

from gputide.core.errors import InputError, shown
from gputide.core.units import counted
from gputide.templates import videos
from gputide.templates.shipped.detect_objects import SUFFIXES, is_video
from gputide.templates.videos import Video
from reservations.models import Input
from reservations.services.base.errors import Invalid

_MAX_PATHS_NAMED = 10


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
    files = [(Path(task_input.upload.file.path), task_input.unpack) for task_input in unprobed]
    for task_input, probed_videos in zip(unprobed, videos.probe(files), strict=True):
        task_input.upload.videos[_probe_key(task_input)] = msgspec.to_builtins(probed_videos)
        task_input.upload.save(update_fields=["videos"])


def _probe_key(task_input: Input) -> str:
    """One upload can be read as an archive or as a plain file, and has a result for each."""
    return "archive" if task_input.unpack else "file"
