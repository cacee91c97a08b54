"""YOLO11n in Ultralytics, on drawn boxes. It validates and saves after each epoch."""

import argparse
import os
import random
from pathlib import Path

from PIL import Image, ImageDraw

os.environ["YOLO_OFFLINE"] = "true"
from ultralytics import YOLO

SIZE = 160


def draw_pictures(part, count):
    Path("boxes/images", part).mkdir(parents=True)
    Path("boxes/labels", part).mkdir(parents=True)
    for number in range(count):
        x, y = random.uniform(0.2, 0.8), random.uniform(0.2, 0.8)
        picture = Image.new("RGB", (SIZE, SIZE), "grey")
        corners = [SIZE * share for share in (x - 0.15, y - 0.15, x + 0.15, y + 0.15)]
        ImageDraw.Draw(picture).rectangle(corners, fill="red")
        picture.save(f"boxes/images/{part}/{number}.jpg")
        Path(f"boxes/labels/{part}/{number}.txt").write_text(f"0 {x} {y} 0.3 0.3\n")


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, required=True)
options = parser.parse_args()

draw_pictures("train", 400)
draw_pictures("val", 80)
Path("boxes.yaml").write_text(f"path: {Path('boxes').resolve()}\ntrain: images/train\nval: images/val\nnames: [box]\n")
YOLO("yolo11n.yaml").train(data="boxes.yaml", epochs=options.epochs, imgsz=SIZE, device="cpu", plots=False)
