"""Fits a dataset to the progress that Lightning restores from a checkpoint.

It tells the dataset nothing, and loads no loader's state at the end of an epoch. But its training
loop is on the call stack when it first iterates over the loader, or starts the workers.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType

from bridgecore import LossError

_MODULES = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


@dataclass(frozen=True)
class Progress:
    """How far Lightning has trained.

    Attributes:
        epoch: The one that it goes on with.
        batches: How many it has trained on in its latest epoch.
        is_over: The last of them ended its epoch. It never asks a loader with a `len` for more.
    """

    epoch: int
    batches: int
    is_over: bool

    def check(self, length: int, left: int) -> None:
        """Raise if Lightning would end an epoch of `length` batches before the `left` have come."""
        if self.batches + left > length:
            raise LossError(
                f"Lightning has counted {self.batches} batches of this epoch, and ends it at "
                f"{length}, but each of these ranks has {left} left. Rows would be lost. Reset its "
                "count in on_load_checkpoint, as the Lightning section of docs/resuming.md shows."
            )


def find() -> Progress | None:
    """Return the progress of the training loop that is setting up its data, if one calls."""
    frame: FrameType | None = sys._getframe(1) if any(map(sys.modules.get, _MODULES)) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in _MODULES and frame.f_code.co_name == "setup_data":
            with suppress(AttributeError, KeyError):
                loop = frame.f_locals["self"]
                epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
                is_over = batches.is_last_batch
                epoch = max(epochs.processed, epochs.started * is_over)
                return Progress(epoch, batches.current.ready, is_over)
        frame = frame.f_back
    return None
