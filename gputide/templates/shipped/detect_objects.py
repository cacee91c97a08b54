"""Detect objects in every video under the current folder, with a Hugging Face model.

It writes detections/VIDEO.csv for each video, and detections/summary.csv. A journal records each batch of frames, so a
task that is resumed goes on where it was, even within a video.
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
from typing import IO, Any, NamedTuple

RESULTS = Path("detections")
COLUMNS = ("frame", "seconds", "label", "score", "left", "top", "right", "bottom")
GPU_BATCH_SIZE = 4
SUFFIXES = {".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"}
# Playlists are not among the formats, because they would have FFmpeg open other files and addresses.
FORMATS = "asf,avi,flv,matroska,mov,mpeg,mpegts,mpegvideo,ogg"
DEFAULT_FRAMES_PER_SECOND = 25
LEAST_READABLE_SHARE = 0.9

Row = list[Any]
Detect = Callable[[Sequence[Any]], list[list[Row]]]
"""A function that returns the objects in each of some images, as rows of label, score, left, top, right and bottom."""


def is_video(path: PurePosixPath | Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return path.suffix.lower() in SUFFIXES and not is_hidden and path.parts[0] != RESULTS.name


def open_video(file: IO[bytes]) -> Any:
    import av

    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    return av.open(file, "r", container_options=options, metadata_errors="ignore")


def stated_frames(container: Any) -> int:
    """Return the number of frames according to a video's header, or 0 if it does not say."""
    stream = container.streams.video[0]
    if stream.frames:
        return int(stream.frames)
    # Matroska does not count its frames, but says how many microseconds long it is.
    seconds = (container.duration or 0) / 1e6
    frames_per_second = float(stream.average_rate or 0)
    return round(seconds * frames_per_second)


def choose_device() -> str:
    """Return `cuda` or `cpu`. A task that has a real GPU fails rather than use the CPU, which would be far slower."""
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
    """Return a function that detects objects with the named model, and whether it runs on a GPU."""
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

    def as_rows(detections: Any) -> list[Row]:
        labels = [model.config.id2label[label_id] for label_id in detections["labels"].tolist()]
        scores = detections["scores"].tolist()
        boxes = detections["boxes"].tolist()
        return [
            [label, round(score, 3), *map(round, box)] for label, score, box in zip(labels, scores, boxes, strict=True)
        ]

    @torch.inference_mode()
    def detect(images: Sequence[Any]) -> list[list[Row]]:
        inputs = processor(images=images, return_tensors="pt").to(device)
        outputs = model(**inputs)
        sizes = [(image.height, image.width) for image in images]
        per_image = processor.post_process_object_detection(outputs, threshold=threshold, target_sizes=sizes)
        return [as_rows(detections) for detections in per_image]

    return detect, device == "cuda"


class Summary(NamedTuple):
    """A row of summary.csv."""

    video: str
    frames: int
    objects: int
    labels: str
    problem: str

    def describe(self) -> str:
        if self.frames:
            objects = "1 object" if self.objects == 1 else f"{self.objects} objects"
            words = f"{objects} in {self.frames} frames"
            if self.labels:
                words += f" ({self.labels})"
        else:
            words = "skipped"
        return f"{words}: {self.problem}" if self.problem else words


@dataclass
class Video:
    path: Path
    expected_frames: int = 1
    """The number of frames according to the header. It is used only to report progress."""
    next_frame: int = 0
    rows: list[Row] = field(default_factory=list)
    summary: Summary | None = None
    """This is set once the video is finished."""

    @property
    def frames_done(self) -> int:
        if self.summary:
            return self.expected_frames
        return min(self.next_frame, self.expected_frames)

    def advance(self, next_frame: int, rows: list[Row], summary: Summary | None) -> None:
        self.next_frame = next_frame
        self.summary = summary
        self.rows += rows
        if summary:
            self.rows.clear()  # They are in the video's CSV by now.


class Journal:
    """A file that records the work done. It only grows, so after any stop all but its last line are whole."""

    def __init__(self) -> None:
        self.path = RESULTS / f".journal-{os.environ.get('GPUTIDE_TASK_ID', 'local')}"

    def replay(self, videos: Sequence[Video]) -> None:
        """Bring the videos to where the last attempt left them, and drop a last line that is not whole."""
        video_by_name = {str(video.path): video for video in videos}
        with self.path.open("a+b") as file:
            file.seek(0)
            whole_bytes = 0
            for line in file:
                if not line.endswith(b"\n"):
                    break
                whole_bytes += len(line)
                name, next_frame, rows, summary_cells = json.loads(line)
                summary = Summary(*summary_cells) if summary_cells else None
                if name in video_by_name:
                    video_by_name[name].advance(next_frame, rows, summary)
            file.truncate(whole_bytes)

    def record(self, video: Video, next_frame: int, rows: list[Row], summary: Summary | None = None) -> None:
        with self.path.open("a") as file:
            print(json.dumps([str(video.path), next_frame, rows, summary]), file=file)
        video.advance(next_frame, rows, summary)


class Frames:
    """A video's frames with their numbers, as far as they can be decoded. Afterwards, `problem` names any damage."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stated_count = 0
        self.per_second: Any = DEFAULT_FRAMES_PER_SECOND
        self.count = 0
        self.problem = ""

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        import av

        try:
            with self._path.open("rb") as file, open_video(file) as container:
                stream = container.streams.video[0]
                self.per_second = stream.average_rate or DEFAULT_FRAMES_PER_SECOND
                self._stated_count = stream.frames
                for packet in container.demux(stream):
                    try:
                        frames = packet.decode()
                    except av.FFmpegError:
                        self.problem = "some frames are damaged"
                        continue
                    for frame in frames:
                        self.count += 1
                        yield self.count - 1, frame
        except (av.FFmpegError, IndexError, OSError):
            self.problem = "it is damaged, and was read only in part"
        if not self.count:
            self.problem = "it is not a video that can be read"
        elif self.count < LEAST_READABLE_SHARE * self._stated_count:
            self.problem = f"only {self.count} of its {self._stated_count} frames can be read"


def find_videos() -> list[Video]:
    paths = [path for path in Path().rglob("*") if is_video(path) and not path.is_symlink() and path.is_file()]
    return [Video(path, read_expected_frames(path)) for path in sorted(paths)]


def read_expected_frames(path: Path) -> int:
    """Return the number of frames according to a video's header, but at least 1."""
    import av

    try:
        with path.open("rb") as file, open_video(file) as container:
            return max(1, stated_frames(container))
    except (av.FFmpegError, IndexError, OSError):
        return 1


def upright_image(frame: Any) -> Any:
    """Return a frame as an image. Phones store their pictures sideways, with a note to turn them."""
    return frame.to_image().rotate(frame.rotation, expand=True)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in rows:
            writer.writerow(escape_formula(cell) for cell in row)


def escape_formula(cell: object) -> object:
    """Put an apostrophe before text that begins like a formula, which a spreadsheet would otherwise run."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{cell}"
    return cell


def write_annotated_video(video: Video, stride: int) -> None:
    """Copy a video with its boxes drawn in. A box stays in the picture until the next frame that was looked at."""
    import av

    boxes_by_frame = defaultdict(list)
    for number, _, label, score, *box in video.rows:
        boxes_by_frame[number].append((f"{label} {score:.2f}", box))
    frames = Frames(video.path)
    stream = None
    with av.open(str(RESULTS / f"{video.path}.annotated.mp4"), "w") as output:
        for number, frame in frames:
            image = upright_image(frame)
            if stream is None:
                stream = output.add_stream("libx264", frames.per_second, {"preset": "veryfast"})
                # H.264 needs even sizes.
                stream.width = max(2, image.width // 2 * 2)
                stream.height = max(2, image.height // 2 * 2)
            last_looked_at = number - number % stride
            for caption, box in boxes_by_frame[last_looked_at]:
                draw_box(image, caption, box)
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        if stream:
            output.mux(stream.encode())  # This flushes the frames that the encoder still holds.


def draw_box(image: Any, caption: str, box: list[int]) -> None:
    from PIL import ImageDraw

    pen = ImageDraw.Draw(image)
    font_size = max(12, image.height // 30)
    left, top, _, _ = box
    pen.rectangle(box, outline="yellow", width=font_size // 6)
    pen.text((left + 4, top + 2), caption, "yellow", font_size=font_size, stroke_width=1, stroke_fill="black")


def report_progress(videos: Sequence[Video]) -> None:
    """Tell gputide how far the task has got. Progress counts frames, because videos differ in length."""
    if progress_file := os.environ.get("GPUTIDE_PROGRESS_FILE"):
        done = sum(video.frames_done for video in videos)
        total = sum(video.expected_frames for video in videos)
        Path(progress_file).write_text(f"{done}/{total}")


@dataclass
class Job:
    detect: Detect
    stride: int
    batch_size: int = 1
    annotates: bool = False

    def run(self) -> int:
        """Analyse every video, and return the exit code, which is 0 if any video could be read."""
        videos = find_videos()
        RESULTS.mkdir(exist_ok=True)
        journal = Journal()
        journal.replay(videos)
        summaries = []
        for position, video in enumerate(videos, 1):
            summary = video.summary or self._analyse(video, journal, on_progress=lambda: report_progress(videos))
            summaries.append(summary)
            print(f"{position} of {len(videos)}, {video.path}: {summary.describe()}", flush=True)
        report_progress(videos)
        write_csv(RESULTS / "summary.csv", Summary._fields, summaries)
        journal.path.unlink()
        return 0 if any(summary.frames for summary in summaries) else 1

    def _analyse(self, video: Video, journal: Journal, on_progress: Callable[[], None]) -> Summary:
        frames = Frames(video.path)
        first = video.next_frame
        to_look_at = ((number, frame) for number, frame in frames if number >= first and number % self.stride == 0)
        on_progress()
        while batch := list(islice(to_look_at, self.batch_size)):
            rows = self._detect_in_batch(batch, frames.per_second)
            last_number, _ = batch[-1]
            journal.record(video, next_frame=last_number + 1, rows=rows)
            on_progress()
        if frames.count:
            write_csv(RESULTS / f"{video.path}.csv", COLUMNS, video.rows)
            if self.annotates:
                write_annotated_video(video, self.stride)
        label_counts = Counter(row[COLUMNS.index("label")] for row in video.rows)
        summary = Summary(
            video=str(video.path),
            frames=frames.count,
            objects=len(video.rows),
            labels=", ".join(f"{count} {label}" for label, count in label_counts.most_common()),
            problem=frames.problem,
        )
        journal.record(video, next_frame=frames.count, rows=[], summary=summary)
        return summary

    def _detect_in_batch(self, batch: list[tuple[int, Any]], frames_per_second: Any) -> list[Row]:
        images = [upright_image(frame) for _, frame in batch]
        rows = []
        for (number, frame), objects in zip(batch, self.detect(images), strict=True):
            seconds = float(number / frames_per_second) if frame.time is None else frame.time
            rows += [[number, round(seconds, 3), *detected] for detected in objects]
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--threshold", type=float, default=0.7)
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--annotate", action="store_true")
    options = parser.parse_args()
    detect, has_gpu = load_model(options.model, options.threshold)
    device_name = "GPU" if has_gpu else "CPU"
    looked_at = "every frame" if options.stride == 1 else f"one frame in {options.stride}"
    print(f"{options.model} runs on the {device_name}, and looks at {looked_at}.", flush=True)
    job = Job(detect, stride=options.stride, batch_size=GPU_BATCH_SIZE if has_gpu else 1, annotates=options.annotate)
    sys.exit(job.run())


if __name__ == "__main__":
    main()
