"""Fits a dataset to the progress that Lightning restores from a checkpoint.

It tells the dataset nothing, and does not always load a loader's state. But its training loop is on
the call stack when it first iterates over the loader, or starts the workers.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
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
        is_over: The last of them ended its epoch. It never asks a loader with a `len` for more.
        is_within: It resumes within that epoch.
        reads_ahead: It had read one batch more, if the loader has no `len`.
        states: The datasets' states in its checkpoint, if it has not loaded them.
    """

    epoch: int
    batches: int
    is_over: bool
    is_within: bool
    reads_ahead: bool
    states: tuple[dict[str, Any], ...]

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
                return _progress_of(frame.f_locals["self"])
        frame = frame.f_back
    return None


def _progress_of(loop: Any) -> Progress:
    epochs, progress = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    batches, is_over = progress.current, progress.is_last_batch
    # After a resume at an epoch's last batch, its count of started epochs stays one behind.
    is_at_last = is_over and (
        epochs.started > epochs.processed or batches.completed < batches.processed
    )
    is_within = getattr(loop, "is_resuming", loop.restarting) and not (
        is_over or epochs.processed > epochs.completed
    )
    states = _states_in(getattr(loop, "_combined_loader_states_to_load", ()))
    # A count of batches as the limit serves as a len.
    reads_ahead = not (is_over or isinstance(loop.trainer.limit_train_batches, int))
    epoch = epochs.processed + is_at_last
    return Progress(epoch, batches.ready, is_over, is_within, reads_ahead, (*states,))


def _states_in(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "legs" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _states_in(item)
