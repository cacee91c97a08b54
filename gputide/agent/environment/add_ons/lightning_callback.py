"""A callback that tells the agent how far Lightning's trainer has got. It runs inside a task, in any Python 3.

Where Rich is installed, Lightning's own bar prints nothing to a log. Making it print would slow the training down.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

_WRITE_INTERVAL_SECONDS = 0.1


class GputideProgress(Callback):
    def __init__(self) -> None:
        self._next_write_at = 0.0

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any) -> None:
        if time.monotonic() < self._next_write_at or not trainer.is_global_zero:
            return
        self._next_write_at = time.monotonic() + _WRITE_INTERVAL_SECONDS
        with suppress(OSError, KeyError):  # Nothing here is worth ending a training run for.
            path = Path(os.environ["GPUTIDE_PROGRESS_FILE"]).with_name("lightning_progress")
            path.write_text(_describe_progress(trainer, batch_idx + 1))


def _describe_progress(trainer: Any, finished_batches: int) -> str:
    """Training ends at its limit of steps or of epochs, whichever comes first. A limit that is not set is -1."""
    positions = []
    if (trainer.max_steps or -1) > 0:
        positions.append((trainer.global_step, trainer.max_steps))
    if (trainer.max_epochs or -1) > 0:
        share_of_epoch = finished_batches / trainer.num_training_batches
        positions.append((trainer.current_epoch + share_of_epoch, trainer.max_epochs))
    if not positions:
        return ""
    done, total = max(positions, key=lambda position: position[0] / position[1])
    return f"{done:.6f}/{total}\n"
