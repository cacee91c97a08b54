"""Train a logistic regression with only the standard library: python train.py [--epochs N]."""

import argparse
import json
import math
import os
import random
import time
from pathlib import Path

LEARNING_RATE = 0.002

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
epochs = parser.parse_args().epochs

points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(2000)]
weights = [0.0, 0.0]
loss_lines = ["epoch,loss"]
progress_file = Path(os.environ.get("GPUTIDE_PROGRESS_FILE", os.devnull))

print(f"Training for {epochs} epochs on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}")
for epoch in range(1, epochs + 1):
    total_loss = 0.0
    for x, y in points:
        label = float(2 * x - y > 0)
        guess = 1 / (1 + math.exp(-weights[0] * x - weights[1] * y))
        likelihood = guess if label else 1 - guess
        total_loss -= math.log(max(likelihood, 1e-12))
        step = LEARNING_RATE * (label - guess)
        weights[0] += step * x
        weights[1] += step * y
    mean_loss = total_loss / len(points)
    print(f"epoch {epoch}/{epochs}  loss {mean_loss:.4f}")
    loss_lines.append(f"{epoch},{mean_loss:.4f}")
    progress_file.write_text(f"{epoch}/{epochs}")
    # A larger model would spend this time on its GPU.
    time.sleep(0.3)

Path("model.json").write_text(json.dumps({"weights": weights}))
Path("losses.csv").write_text("\n".join(loss_lines) + "\n")
print("Saved model.json and losses.csv")
