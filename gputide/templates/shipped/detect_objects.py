"""Detect objects in every video under the current folder, with a Hugging Face model.

Writes detections/VIDEO.csv for each, and detections/summary.csv. A journal notes each batch of frames, so a task that
is resumed goes on where it was, even within a video.
"""

import argparse
import csv
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

RESULTS = Path("detections")
COLUMNS = ("frame", "seconds", "label", "score", "left", "top", "right", "bottom")
GPU_BATCH = 4
SUFFIXES = {".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"}
# No playlists, which would have FFmpeg open other files and addresses.
FORMATS = "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo,ogg"

Row = list[Any]
Detect = Callable[[Sequence[Any]], list[list[Row]]]
"""For each image, its objects: label, score, left, top, right, bottom."""


def is_video(path: PurePosixPath | Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return path.suffix.lower() in SUFFIXES and not is_hidden and path.parts[0] != RESULTS.name


def open_video(file: IO[bytes]) -> Any:
    import av

    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    return av.open(file, "r", container_options=options, metadata_errors="ignore")


def stated_frames(container: Any) -> int:
    """Matroska does not count its frames, but says how many microseconds long it is."""
    stream = container.streams.video[0]
    return int(stream.frames or round((container.duration or 0) / 1e6 * (stream.average_rate or 0)))


def choose_device() -> str:
    """A task that has a real GPU fails rather than use the CPU, which would take many times as long."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if os.environ.get("NVIDIA_VISIBLE_DEVICES", "void") != "void":
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        sys.exit(
            f"PyTorch {torch.__version__}, built for {built_for}, cannot use this task's GPU. Tell the host's owner."
        )
    print("This task has no real GPU, so it runs on the CPU.", flush=True)
    return "cpu"


def load_model(name: str, threshold: float) -> tuple[Detect, bool]:
    """Also return whether it runs on a GPU."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = choose_device()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModelForObjectDetection.from_pretrained(name, use_safetensors=True).to(device).eval()
    except (OSError, ValueError) as error:
        sys.exit(f"{name} cannot be loaded as an object-detection model with safetensors weights: {error}")

    @torch.inference_mode()
    def detect(images: Sequence[Any]) -> list[list[Row]]:
        outputs = model(**processor(images=images, return_tensors="pt").to(device))
        sizes = [(image.height, image.width) for image in images]
        return [
            [
                [model.config.id2label[label], round(score, 3), *map(round, box)]
                for label, score, box in zip(
                    *(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True
                )
            ]
            for found in processor.post_process_object_detection(outputs, threshold=threshold, target_sizes=sizes)
        ]

    return detect, device == "cuda"


@dataclass
class Video:
    path: Path
    frames: int = 1
    """As its header has it, for progress."""
    next_frame: int = 0
    rows: list[Row] = field(default_factory=list)
    summary: Row | None = None
    """Set once it is finished."""


class Journal:
    """It is only ever appended to, so whenever the task is stopped, all but its last line are whole."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self.path = RESULTS / f".journal-{os.environ.get('GPUTIDE_TASK_ID', 'local')}"
        by_name = {str(video.path): video for video in videos}
        with self.path.open("a+b") as file:
            file.seek(0)
            whole_bytes = 0
            for line in file:
                if line.endswith(b"\n"):
                    name, *entry = json.loads(line)
                    self._apply(by_name.get(name) or Video(Path(name)), *entry)
                    whole_bytes += len(line)
            file.truncate(whole_bytes)

    def note(self, video: Video, next_frame: int, rows: list[Row], summary: Row | None = None) -> None:
        with self.path.open("a") as file:
            print(json.dumps([str(video.path), next_frame, rows, summary]), file=file)
        self._apply(video, next_frame, rows, summary)

    @staticmethod
    def _apply(video: Video, next_frame: int, rows: list[Row], summary: Row | None) -> None:
        video.next_frame, video.summary = next_frame, summary
        video.rows += rows
        if summary:
            video.rows.clear()


class Frames:
    """A video's frames with their numbers, as far as they can be decoded."""

    def __init__(self, path: Path) -> None:
        self._path, self.count, self.problem = path, 0, ""

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        import av

        try:
            with self._path.open("rb") as file, open_video(file) as container:
                stream = container.streams.video[0]
                self.rate, self.stated = stream.average_rate or 25, stream.frames
                for packet in container.demux(stream):
                    try:
                        frames = packet.decode()
                    except av.FFmpegError:
                        frames, self.problem = [], "some frames are damaged"
                    for frame in frames:
                        self.count += 1
                        yield self.count - 1, frame
        except (av.FFmpegError, IndexError, OSError):
            self.problem = "it is damaged, and was read only in part"
        if not self.count:
            self.problem = "it is not a video that can be read"
        elif self.count < 0.9 * self.stated:
            self.problem = f"only {self.count} of its {self.stated} frames can be read"


def length(path: Path) -> int:
    import av

    try:
        with path.open("rb") as file, open_video(file) as container:
            return max(1, stated_frames(container))
    except (av.FFmpegError, IndexError, OSError):
        return 1


def upright(frame: Any) -> Any:
    """Phones store their pictures sideways, with a note to turn them."""
    return frame.to_image().rotate(frame.rotation, expand=True)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    def as_text(cell: object) -> object:
        """A spreadsheet would run a name that begins like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *(map(as_text, row) for row in rows)])


def annotate(video: Video, stride: int) -> None:
    """A box stays in the picture until the next frame that was looked at."""
    import av
    from PIL import ImageDraw

    boxes = defaultdict(list)
    for number, _, label, score, *box in video.rows:
        boxes[number].append((f"{label} {score:.2f}", box))
    frames, stream = Frames(video.path), None
    with av.open(str(RESULTS / f"{video.path}.annotated.mp4"), "w") as output:
        for number, frame in frames:
            image = upright(frame)
            if stream is None:
                stream = output.add_stream("libx264", frames.rate, {"preset": "veryfast"})
                stream.width, stream.height = (max(2, size // 2 * 2) for size in image.size)  # H.264 needs even sizes
            pen, size = ImageDraw.Draw(image), max(12, image.height // 30)
            for text, box in boxes[number - number % stride]:
                pen.rectangle(box, outline="yellow", width=size // 6)
                pen.text((box[0] + 4, box[1] + 2), text, "yellow", font_size=size, stroke_width=1, stroke_fill="black")
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        if stream:
            output.mux(stream.encode())


@dataclass
class Job:
    detect: Detect
    stride: int
    batch: int = 1
    annotates: bool = False

    def run(self) -> int:
        """Return the exit code, which is 0 if any video could be read."""
        paths = sorted(
            path for path in Path().rglob("*") if is_video(path) and not path.is_symlink() and path.is_file()
        )
        videos = [Video(path, length(path)) for path in paths]
        RESULTS.mkdir(exist_ok=True)
        journal = Journal(videos)
        for position, video in enumerate(videos, 1):
            if video.summary is None:
                for _ in self._analyse(video, journal):
                    report(videos)
            assert video.summary
            _, frames, objects, kinds, problem = video.summary
            count = "1 object" if objects == 1 else f"{objects} objects"
            found = f"{count} in {frames} frames{kinds and f' ({kinds})'}" if frames else "skipped"
            print(f"{position} of {len(videos)}, {video.path}: {found}{problem and f': {problem}'}", flush=True)
        report(videos)
        summaries = [video.summary for video in videos if video.summary]
        write_csv(RESULTS / "summary.csv", ("video", "frames", "objects", "labels", "problem"), summaries)
        journal.path.unlink()
        return 0 if any(summary[1] for summary in summaries) else 1

    def _analyse(self, video: Video, journal: Journal) -> Iterator[None]:
        """Pauses whenever it has got further."""
        frames, first = Frames(video.path), video.next_frame
        wanted = ((number, frame) for number, frame in frames if number >= first and number % self.stride == 0)
        yield
        while batch := list(islice(wanted, self.batch)):
            found = self.detect([upright(frame) for _, frame in batch])
            rows = [
                [number, round(float(number / frames.rate) if frame.time is None else frame.time, 3), *item]
                for (number, frame), items in zip(batch, found, strict=True)
                for item in items
            ]
            journal.note(video, batch[-1][0] + 1, rows)
            yield
        if frames.count:
            write_csv(RESULTS / f"{video.path}.csv", COLUMNS, video.rows)
            if self.annotates:
                annotate(video, self.stride)
        kinds = ", ".join(f"{count} {label}" for label, count in Counter(row[2] for row in video.rows).most_common())
        journal.note(video, frames.count, [], [str(video.path), frames.count, len(video.rows), kinds, frames.problem])


def report(videos: Sequence[Video]) -> None:
    """In frames, since videos differ in length."""
    if path := os.environ.get("GPUTIDE_PROGRESS_FILE"):
        done = sum(video.frames if video.summary else min(video.next_frame, video.frames) for video in videos)
        Path(path).write_text(f"{done}/{sum(video.frames for video in videos)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--threshold", type=float, default=0.7)
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--annotate", action="store_true")
    options = parser.parse_args()
    detect, has_gpu = load_model(options.model, options.threshold)
    looked_at = "every frame" if options.stride == 1 else f"one frame in {options.stride}"
    print(f"{options.model} runs on the {'GPU' if has_gpu else 'CPU'}, and looks at {looked_at}.", flush=True)
    sys.exit(Job(detect, options.stride, GPU_BATCH if has_gpu else 1, options.annotate).run())


if __name__ == "__main__":
    main()
