"""The videos among a task's inputs."""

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

_LISTED = 10


def survey(inputs: Sequence[Input]) -> tuple[dict[str, float], list[str]]:
    """Facts for the predictor, and sentences for the borrower."""
    try:
        found = _videos(inputs)
    except InputError as error:
        raise Invalid("inputs", str(error)) from None
    good, bad = [video for video in found.values() if video.frames], [n for n, v in found.items() if not v.frames]
    names = ", ".join(map(shown, bad[:_LISTED])) + (f" and {len(bad) - _LISTED:,} more" if len(bad) > _LISTED else "")
    if not good:
        kinds = ", ".join(sorted(SUFFIXES))
        raise Invalid("inputs", f"No video can be read: {names}." if bad else f"It needs at least one video ({kinds}).")
    frames = sum(video.frames for video in good)
    height = round(sum(video.height * video.frames for video in good) / frames)
    on_average = " on average" if len({video.height for video in good}) > 1 else ""
    notes = [f"{counted(len(good), 'video')}: {counted(frames, 'frame')}, {height:,} pixels high{on_average}."]
    if bad:
        notes.append(f"Cannot be read, and will be skipped: {names}.")
    return {"frames": frames, "height": height, "videos": len(good)}, notes


def _videos(inputs: Sequence[Input]) -> dict[str, Video]:
    """By their paths in the task's folder. An upload is read only once."""
    wanted = [item for item in inputs if item.unpack or is_video(PurePosixPath(item.path))]
    unread = [item for item in wanted if _reading(item) not in item.upload.videos]
    for item, found in zip(unread, videos.probe([(Path(i.upload.file.path), i.unpack) for i in unread]), strict=True):
        item.upload.videos[_reading(item)] = msgspec.to_builtins(found)
        item.upload.save(update_fields=["videos"])
    placed = {
        PurePosixPath(item.path, video.path): video
        for item in wanted
        for video in msgspec.convert(item.upload.videos[_reading(item)], list[Video])
    }
    return {str(path): video for path, video in placed.items() if is_video(path)}


def _reading(item: Input) -> str:
    return "archive" if item.unpack else "file"
