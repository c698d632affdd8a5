"""Finds the progress that Lightning has restored from a checkpoint.

It tells a dataset nothing. But its training loop is on the call stack when it takes the loader's
`len`, first iterates over it, or starts the workers.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from bridgecore import LossError

_MODULES = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


@dataclass(frozen=True)
class Progress:
    """How far Lightning has trained.

    Attributes:
        epoch: The one that it goes on with.
        batches: How many it has trained on in its latest epoch.
        is_within: It resumes within that epoch.
        is_sized: Its loaders have a `len` or a limit. It then never asks them for more, and
            otherwise reads them one batch ahead.
    """

    epoch: int
    batches: int
    is_within: bool
    is_sized: bool

    def check(self, length: int, left: int) -> None:
        """Raise if Lightning would end an epoch of `length` batches before the `left` have come."""
        if self.batches + left > length:
            raise LossError(
                f"Lightning has counted {self.batches} batches of this epoch, and ends it at "
                f"{length}, but each of these ranks has {left} left. Rows would be lost. Resume on "
                "as many ranks, or give the loader this dataset itself, and batch_size=None."
            )

    def no_place(self) -> LossError:
        """Return the error for a resume within an epoch, when the checkpoint has no place."""
        return LossError(
            f"Lightning resumes {self.batches} batches into epoch {self.epoch}, and its checkpoint "
            "does not tell which of this dataset's rows those were. Give the loader this dataset "
            "itself, and batch_size=None, before you save one, or save at the ends of epochs."
        )


def loop() -> Any:
    """Return the training loop that is setting up its data, if one calls and has its loaders."""
    frame: FrameType | None = sys._getframe(1) if any(map(sys.modules.get, _MODULES)) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in _MODULES and frame.f_code.co_name == "setup_data":
            found = frame.f_locals.get("self")
            return None if getattr(found, "_combined_loader", found) is None else found
        frame = frame.f_back
    return None


def find() -> Progress | None:
    """Return the progress of that loop."""
    with suppress(AttributeError):
        return progress_of(loop())
    return None


def progress_of(loop: Any) -> Progress:
    epochs, progress = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    batches, is_over = progress.current.processed, progress.is_last_batch
    # Under `max_steps`, it also goes on with an epoch that it had stopped early.
    is_within = bool(loop.restarting and batches and not is_over)
    is_sized = isinstance(loop.trainer.limit_train_batches, int) or all(
        map(_has_len, loop._combined_loader.flattened)
    )
    epoch = epochs.processed + (is_over and epochs.started > epochs.processed)
    return Progress(epoch, batches, is_within, is_sized)


def _has_len(loader: Any) -> bool:
    with suppress(TypeError, NotImplementedError):
        return len(loader) >= 0
    return False
