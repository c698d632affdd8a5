"""Fits a loaded state to Lightning's own count of batches, which it restores beside the loader.

Its training loop is on the call stack when it loads the state, or starts the worker that does.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType

from bridgecore import LossError

_MODULES = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


@dataclass(frozen=True)
class Progress:
    """How far Lightning is in an epoch.

    Attributes:
        batches: How many it has trained on.
        is_over: The last of them ended its epoch. It never asks a loader with a `len` for more.
    """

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
    """Return the progress of the training loop that calls, if one does."""
    frame: FrameType | None = sys._getframe(1) if any(map(sys.modules.get, _MODULES)) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in _MODULES:
            loop = getattr(frame.f_locals.get("self"), "epoch_loop", None)
            if (progress := getattr(loop, "batch_progress", None)) is not None:
                return Progress(progress.current.ready, progress.is_last_batch)
        frame = frame.f_back
    return None
