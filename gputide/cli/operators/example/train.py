"""A small real training job that needs only the standard library: python train.py [--epochs N]."""

import argparse
import json
import math
import os
import random
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10)
epochs = parser.parse_args().epochs
points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(2000)]
weights, losses = [0.0, 0.0], ["epoch,loss"]
print(f"Training for {epochs} epochs on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}")
for epoch in range(1, epochs + 1):
    loss = 0.0
    for x, y in points:
        label = float(2 * x - y > 0)
        guess = 1 / (1 + math.exp(-weights[0] * x - weights[1] * y))
        loss -= math.log(max(guess if label else 1 - guess, 1e-12))
        weights = [weights[0] + 0.002 * (label - guess) * x, weights[1] + 0.002 * (label - guess) * y]
    print(f"epoch {epoch}/{epochs}  loss {loss / len(points):.4f}")
    losses.append(f"{epoch},{loss / len(points):.4f}")
    Path(os.environ.get("GPUTIDE_PROGRESS_FILE", os.devnull)).write_text(f"{epoch}/{epochs}")
    time.sleep(0.3)  # where a larger model would wait for its GPU
Path("model.json").write_text(json.dumps({"weights": weights}))
Path("losses.csv").write_text("\n".join(losses) + "\n")
print("Saved model.json and losses.csv")
