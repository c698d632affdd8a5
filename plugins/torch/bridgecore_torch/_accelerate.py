"""Fits a dataset to the loaders of Accelerate, which the Hugging Face Trainer uses too.

They divide an IterableDataset themselves, and do not tell it. But each is on the call stack when
it asks for the dataset's length or its batches, or starts a worker.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch.utils.data import default_collate

from bridgecore import LossError

_MODULE = "accelerate.data_loader"
_LEAVE = "Give the reader shard=(0, 1) to leave the division to Accelerate, with its repeats."


@dataclass(frozen=True)
class Dispatcher:
    """Reads on rank 0 alone, joins some batches, and cuts the result into equal parts.

    Attributes:
        collated: How many of the dataset's batches make one of the loader's.
        joined: How many of the loader's batches are joined.
        stacks: Whether the loader takes each of the dataset's batches for one row.
    """

    parts: int
    collated: int
    joined: int
    stacks: bool
    drops_last: bool

    @property
    def run(self) -> int:
        """How many of the dataset's batches make one of the loop's."""
        return self.collated * self.joined

    def check(self, sizes: Iterable[int]) -> None:
        """Raise if batches of these sizes, in this order, cannot be cut into equal parts."""
        for _ in self._even(((None, size) for size in sizes), self.run):
            pass

    def checked(self, batches: Iterator[Any], *, in_order: bool) -> Iterator[Any]:
        """Yield the batches. Unless `in_order`, other workers' come between them."""
        step = self.collated * (self.joined if in_order else 1)
        return self._even(((batch, _rows(batch)) for batch in batches), step)

    def _even(self, batches: Iterable[tuple[Any, int]], step: int) -> Iterator[Any]:
        count = rows = 0
        for count, (batch, size) in enumerate(batches, start=1):
            rows += 1 if self.stacks else size
            if count % step == 0 and rows % self.parts:
                raise self._uneven()
            yield batch
        if rows % self.parts and not self.drops_last:
            raise self._uneven()

    def _uneven(self) -> LossError:
        return LossError(
            f"Accelerate cuts batches into {self.parts} equal parts, and would repeat or drop the "
            "rows that are left over here. Give a TableReader a batch_size that is a multiple of "
            f'{self.parts} and last_batch="pad" or "drop", and the DataLoader batch_size=None. '
            f"{_LEAVE}"
        )


@dataclass(frozen=True)
class Picker:
    """Reads the dataset on every rank, and keeps `run` batches out of each `run * ranks`."""

    rank: tuple[int, int]
    run: int
    drops_last: bool
    is_direct: bool

    def spread(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the rank's own batches in every rank's place, so that it keeps just those."""
        if not self.is_direct:
            raise LossError(
                "Accelerate divides the dataset that reads this one, so its rows would be divided "
                f"twice. Hand it this dataset itself, with Stream.map for any changes. {_LEAVE}"
            )
        held = []
        for batch in batches:
            held.append(batch)
            if len(held) == self.run:
                yield from held * self.rank[1]
                held = []
        if held and not self.drops_last:
            raise LossError(
                f"Accelerate would repeat rows to fill its last batch of {self.run}. Let the "
                f"reader make the batches, and give the DataLoader batch_size=1. {_LEAVE}"
            )


def _frames() -> Iterator[FrameType]:
    """Yield the frames of Accelerate's loaders on the call stack, from the innermost."""
    frame: FrameType | None = sys._getframe(1) if _MODULE in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__") == _MODULE:
            yield frame
        frame = frame.f_back


def find(dataset: object) -> Dispatcher | Picker | None:
    """Return how the caller divides the dataset, if it is a loader of Accelerate."""
    for frame in _frames():
        caller: Any = frame.f_locals.get("self")
        names = {cls.__name__ for cls in type(caller).__mro__}
        if "DataLoaderDispatcher" in names:
            # A stateful one asks for batches while it is being made, and has no `state` yet.
            ranks = frame.f_globals["PartialState"]().num_processes
            return _dispatcher(caller) if ranks > 1 else None
        if "IterableDatasetShard" in names:
            return _picker(caller, dataset)
    return None


def is_iterating() -> bool:
    """Return whether the caller is a prepared loader that is being iterated."""
    return any(frame.f_code.co_name == "__iter__" for frame in _frames())


def is_calling() -> bool:
    """Return whether the caller is a prepared loader."""
    return any(_frames())


def skipped(loader: Dispatcher | Picker | None) -> int:
    """Return the fewest of the dataset's batches that fill those which the caller skips."""
    for caller in _callers():
        if count := getattr(caller, "skip_batches", 0):
            return int((count - 1) * (loader.run if loader else caller.batch_size or 1) + 1)
    return 0


def at_least(fewest: int, batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the batches, and raise if the loader would skip more than there are."""
    for batch in batches:
        fewest -= 1
        yield batch
    if fewest > 0:
        raise LossError(
            "This resume skips more batches than the stream has, and would then repeat some. The "
            "Trainer counts epochs only of data with a len. Read a table or files, or pass "
            "ignore_data_skip=True to go on with a whole epoch."
        )


def _callers() -> Iterator[Any]:
    return (frame.f_locals.get("self") for frame in _frames())


def _refuse_a_state() -> None:
    if any(getattr(caller, "use_stateful_dataloader", False) for caller in _callers()):
        raise LossError(
            "On several ranks, Accelerate's loader cannot save this dataset's place and epoch, so "
            "a resume would lose or repeat rows. Do not prepare the StatefulDataLoader; pass it to "
            "accelerator.register_for_checkpointing."
        )


def _dispatcher(loader: Any) -> Dispatcher:
    _refuse_a_state()
    # Tensor parallelism gives every rank the whole batch.
    parts = 1 if getattr(loader, "submesh_tp", None) else loader.state.num_processes
    joined, stacks = 1 if loader.split_batches else parts, loader.collate_fn is default_collate
    return Dispatcher(parts, loader.batch_size or 1, joined, stacks, loader.drop_last)


def _picker(shard: Any, dataset: object) -> Picker:
    _refuse_a_state()
    rank = shard.process_index, shard.num_processes
    run = (shard.batch_size or 1) // (rank[1] if shard.split_batches else 1)
    return Picker(rank, run, shard.drop_last, shard.dataset is dataset)


def _rows(batch: Any) -> int:
    """Accelerate takes the length of a batch's first tensor."""
    while isinstance(batch, (Mapping, list, tuple)) and len(batch):
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    return batch.shape[0] if getattr(batch, "ndim", 0) else 1
