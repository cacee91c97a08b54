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

# The name has the task's id, so that a checkpoint downloaded from an earlier task is not taken for this task's.
CHECKPOINT = Path(f"checkpoint-{os.environ.get('GPUTIDE_TASK_ID', 'local')}.pt")
POINTS = 30_000
BATCH_SIZE = 100
STEPS_PER_EPOCH = POINTS // BATCH_SIZE


def choose_device() -> str:
    """Return `cuda` or `cpu`. A task that has a real GPU fails rather than use the CPU, which would be far slower."""
    if torch.cuda.is_available():
        return "cuda"
    if os.environ.get("NVIDIA_VISIBLE_DEVICES", "void") != "void":
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        sys.exit(
            f"PyTorch {torch.__version__}, built for {built_for}, cannot use this task's GPU. Tell the host's owner."
        )
    print("This task has no real GPU, so it runs on the CPU.", flush=True)
    return "cpu"


def make_spirals(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return points on three noisy spirals, and the number of each point's spiral."""
    labels = torch.arange(POINTS) % 3
    radius = torch.rand(POINTS)
    angle = labels * 2 * math.pi / 3 + 9 * radius + 0.2 * torch.randn(POINTS)
    points = torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1)
    return points.to(device), labels.to(device)


def load_checkpoint(model: nn.Module, optimiser: torch.optim.Optimizer, device: str) -> int:
    """Restore the state that was saved, if there is any, and return the number of steps that are done."""
    if not CHECKPOINT.exists():
        return 0
    saved = torch.load(CHECKPOINT, map_location=device)
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    step: int = saved["step"]
    print(f"Going on from step {step}.")
    return step


def save_checkpoint(model: nn.Module, optimiser: torch.optim.Optimizer, step: int) -> None:
    # The file is renamed into place, so that being killed while saving leaves the last checkpoint whole.
    draft = CHECKPOINT.with_suffix(".tmp")
    torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, draft)
    draft.replace(CHECKPOINT)


def report_progress(step: int, total_steps: int) -> None:
    if progress_file := os.environ.get("GPUTIDE_PROGRESS_FILE"):
        Path(progress_file).write_text(f"{step}/{total_steps}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    torch.manual_seed(0)
    device = choose_device()
    points, labels = make_spirals(device)
    width = options.width
    model = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 3))
    model.to(device)
    optimiser = torch.optim.AdamW(model.parameters())

    step = load_checkpoint(model, optimiser, device)
    total_steps = options.epochs * STEPS_PER_EPOCH
    while step < total_steps:
        epoch, batches_done = divmod(step, STEPS_PER_EPOCH)
        # The order depends on the epoch alone, so a resumed run sees just what an unbroken one would.
        order = torch.randperm(POINTS, generator=torch.Generator().manual_seed(epoch))
        for batch in order.split(BATCH_SIZE)[batches_done:]:
            loss = nn.functional.cross_entropy(model(points[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            if told_to_stop.is_set():
                break
        save_checkpoint(model, optimiser, step)
        report_progress(step, total_steps)
        if told_to_stop.is_set():
            sys.exit(128 + signal.SIGTERM)
        print(f"Epoch {epoch + 1} of {options.epochs}: loss {loss.item():.4f}")

    is_correct = model(points).argmax(dim=1) == labels
    accuracy = is_correct.float().mean().item()
    torch.save(model.state_dict(), "model.pt")
    CHECKPOINT.unlink()
    print(f"Saved model.pt, with an accuracy of {accuracy:.4f} on the {device}.")


if __name__ == "__main__":
    main()
