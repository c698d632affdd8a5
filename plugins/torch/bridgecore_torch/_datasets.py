"""Any stream as an IterableDataset, of which each rank and each worker reads its own part."""

from __future__ import annotations

import weakref
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils import worker as worker_state

from bridgecore import BridgeError
from bridgecore.streams import Divided, Selection, Stream, TableReader
from bridgecore_torch import _ranks
from bridgecore_torch._epochs import shared

_ALONE = (0, 1)


class Batches(IterableDataset[Any]):
    """Whole batches of tensors. Give it to a DataLoader with `batch_size=None`, or iterate it."""

    def __init__(self, source: object, selection: Selection, options: dict[str, Any]) -> None:
        self._divided = Divided(source, shared)
        self._selection, self._options = selection, options
        self._parent_rank = _ALONE
        self._hiding: weakref.ref[Generator[Any, None, None]] | None = None
        self._is_waiting = True
        self._failure: Exception | None = None
        _ranks.enlist(self)
        self._check_ranks()

    def compare_rows(self) -> None:
        """Compare the source with the other ranks'. A failure is raised where this is used."""
        self._is_waiting = False
        try:
            if self._divided.divides(self._rank()):
                self._divided.verify(partial(_ranks.compare, _ranks.next_number()))
        except Exception as error:
            self._failure = error

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next, in the workers too. Later ones count on from it."""
        self._divided.set_epoch(epoch)

    def __len__(self) -> int:
        return self._divided.length(self._rank())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        # No generator: every worker must join the epoch, even one that is asked for nothing.
        self._check_ranks()
        if self._hiding and (unfinished := self._hiding()):
            unfinished.close()  # A persistent worker still has the epoch that was broken off.
        info = get_worker_info()
        if info is None:
            return self._converted(self._divided.part(self._rank(), None))
        self._check_workers()
        part = self._divided.part(self._rank(), (info.id, info.num_workers))
        if isinstance(self._divided.sources[-1], (TableReader, list, tuple)):
            return self._converted(part)
        batches = _undivided(self._converted(part))
        self._hiding = weakref.ref(batches)
        return batches

    def __getstate__(self) -> dict[str, Any]:
        if not get_spawning_popen():
            return vars(self)
        self._check_ranks()
        return vars(self) | {"_parent_rank": self._rank()}  # A spawned worker has no process group.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_waiting:
            _ranks.enlist(self)

    def _converted(self, part: TableReader | Stream) -> Iterator[Any]:
        if isinstance(part, TableReader):
            return part.converted("torch", columns=self._selection.features, **self._options)
        return iter(part.map(self._selection.pick).convert("torch", **self._options))

    def _rank(self) -> tuple[int, int]:
        if _knows_ranks(self._divided.sources[-1]):
            return _ALONE
        return _ranks.current() or self._parent_rank

    def _check_ranks(self) -> None:
        _ranks.compare_waiting()
        if self._failure is not None:
            raise self._failure

    def _check_workers(self) -> None:
        engine = self._divided.engine
        if engine is not None and not isinstance(engine, (DataLoader, IterableDataset)):
            raise BridgeError(
                f"This {type(engine).__name__} runs on threads and connections that a DataLoader's "
                "worker does not have. Pass num_workers=0."
            )
        if self._divided.is_unverified:
            raise BridgeError(
                "A DataLoader's worker cannot tell whether all ranks have this stream's rows, so "
                "dividing it might lose some. Pass num_workers=0, as only one worker would read "
                f"it, or wrap it in a TableReader. {_ranks.FIX}"
            )


def _knows_ranks(source: object) -> bool:
    if not isinstance(source, DataLoader):
        return isinstance(source, Batches)
    return _ranks.is_sampled(source) or _knows_ranks(source.dataset)


def _undivided(batches: Iterator[Any]) -> Generator[Any, None, None]:
    """Hide the worker from the source. One that divides itself too would lose most of its rows."""
    info, worker_state._worker_info = worker_state._worker_info, None
    try:
        yield from batches
    finally:
        worker_state._worker_info = info


def make(source: object, features: Iterable[str] | None, dtypes: object) -> Batches:
    selection = Selection(source, features, dtypes)
    return Batches(source, selection, {"dtype": selection.dtype})


def from_stream(source: object, **options: Any) -> Batches:
    return Batches(source, Selection(source, None, None), options)
