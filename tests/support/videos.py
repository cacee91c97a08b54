"""Small real videos of a white square that moves to the right."""

import io

import av
from PIL import Image

_WIDTH_PIXELS = 128
_FRAMES_PER_SECOND = 10


def video(frames, height=48, container="mp4"):
    """Return the bytes of a video with that many frames."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream("mpeg4", _FRAMES_PER_SECOND)
        stream.width = _WIDTH_PIXELS
        stream.height = height
        for number in range(frames):
            image = Image.new("RGB", (_WIDTH_PIXELS, height))
            left = number % 100
            image.paste("white", (left, 8, left + 16, 24))
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode())
    return file.getvalue()
