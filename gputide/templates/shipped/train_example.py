"""A resumable PyTorch training loop, which learns to tell three spirals apart.

Three things make it fit lent time: it goes on from its checkpoint, it saves when it is told to stop, and it says
how far it has got.
"""

import argparse
import math
import os
import signal
import sys
import threading
from pathlib import Path

import torch
from torch import nn

# Named for the task, so that a checkpoint which came home from an earlier one is not taken for this one's.
CHECKPOINT = Path(f"checkpoint-{os.environ.get('GPUTIDE_TASK_ID', 'local')}.pt")
POINTS, BATCH = 30_000, 100


def choose_device() -> str:
    """A task that has a real GPU fails rather than use the CPU, which would take many times as long."""
    if torch.cuda.is_available():
        return "cuda"
    if os.environ.get("NVIDIA_VISIBLE_DEVICES", "void") != "void":
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        sys.exit(
            f"PyTorch {torch.__version__}, built for {built_for}, cannot use this task's GPU. Tell the host's owner."
        )
    print("This task has no real GPU, so it runs on the CPU.", flush=True)
    return "cpu"


def spirals(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    labels, radius = torch.arange(POINTS) % 3, torch.rand(POINTS)
    angle = labels * 2 * math.pi / 3 + 9 * radius + 0.2 * torch.randn(POINTS)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1).to(device), labels.to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    torch.manual_seed(0)
    device = choose_device()
    width = options.width
    points, labels = spirals(device)
    model = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 3))
    optimiser = torch.optim.AdamW(model.to(device).parameters())

    step, steps_each = 0, POINTS // BATCH
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        step = saved["step"]
        print(f"Going on from step {step}.")

    while step < options.epochs * steps_each:
        epoch, batches_done = divmod(step, steps_each)
        # The order depends on the epoch alone, so a resumed run sees just what an unbroken one would.
        order = torch.randperm(POINTS, generator=torch.Generator().manual_seed(epoch))
        for rows in order.split(BATCH)[batches_done:]:
            loss = nn.functional.cross_entropy(model(points[rows]), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            if stop.is_set():
                break
        # Renamed into place, so that being killed in mid-save leaves the last checkpoint whole.
        draft = CHECKPOINT.with_suffix(".tmp")
        torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, draft)
        draft.replace(CHECKPOINT)
        if progress_file := os.environ.get("GPUTIDE_PROGRESS_FILE"):
            Path(progress_file).write_text(f"{step}/{options.epochs * steps_each}")
        if stop.is_set():
            sys.exit(128 + signal.SIGTERM)
        print(f"Epoch {epoch + 1} of {options.epochs}: loss {loss.item():.4f}")

    accuracy = (model(points).argmax(dim=1) == labels).float().mean().item()
    torch.save(model.state_dict(), "model.pt")
    CHECKPOINT.unlink()
    print(f"Saved model.pt, with an accuracy of {accuracy:.4f} on the {device}.")


if __name__ == "__main__":
    main()
