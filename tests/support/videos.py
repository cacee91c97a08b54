"""Small real videos of a white square that moves to the right."""

import io

import av
from PIL import Image


def video(frames, height=48, container="mp4"):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream("mpeg4", 10)
        stream.width, stream.height = 128, height
        for number in range(frames):
            image = Image.new("RGB", (128, height))
            image.paste("white", (number % 100, 8, number % 100 + 16, 24))
            output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode())
    return file.getvalue()
