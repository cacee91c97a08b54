"""A small real training job that needs only the standard library: python train.py [EPOCHS]."""

import json
import math
import os
import random
import sys
import time
from pathlib import Path

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(2000)]
weights = [0.0, 0.0]
print(f"Training for {epochs} epochs on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}")
for epoch in range(1, epochs + 1):
    loss = 0.0
    for x, y in points:
        label = float(2 * x - y > 0)
        guess = 1 / (1 + math.exp(-weights[0] * x - weights[1] * y))
        loss -= math.log(max(guess if label else 1 - guess, 1e-12))
        weights = [weights[0] + 0.002 * (label - guess) * x, weights[1] + 0.002 * (label - guess) * y]
    print(f"epoch {epoch}/{epochs}  loss {loss / len(points):.4f}")
    time.sleep(0.3)  # where a larger model would wait for its GPU
Path("model.json").write_text(json.dumps({"weights": weights}))
print("Saved model.json")
