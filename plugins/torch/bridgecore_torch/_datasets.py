"""Any stream as an IterableDataset, of which each rank and each worker reads its own part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info
from torch.utils.data._utils import worker as worker_state

from bridgecore import BridgeError
from bridgecore.streams import Divided, Selection, Stream, TableReader
from bridgecore_torch._epochs import shared

_ALONE = (0, 1)


class Batches(IterableDataset[Any]):
    """Whole batches of tensors. Give it to a DataLoader with `batch_size=None`, or iterate it."""

    def __init__(self, source: object, selection: Selection, options: dict[str, Any]) -> None:
        self._divided = Divided(source, shared)
        self._selection, self._options = selection, options
        self._parent_rank = _ALONE

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next, in the workers too. Later ones count on from it."""
        self._divided.set_epoch(epoch)

    def __len__(self) -> int:
        return self._divided.length(self._rank())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        # No generator: every worker must join the epoch, even one that is asked for nothing.
        info = get_worker_info()
        if info is None:
            return self._converted(self._divided.part(self._rank(), None))
        self._check_workers()
        part = self._divided.part(self._rank(), (info.id, info.num_workers))
        may_divide = not isinstance(self._divided.sources[-1], (TableReader, list, tuple))
        return _undivided(self._converted(part)) if may_divide else self._converted(part)

    def __getstate__(self) -> dict[str, Any]:
        if not get_spawning_popen():
            return vars(self)
        return vars(self) | {"_parent_rank": self._rank()}  # A spawned worker has no process group.

    def _converted(self, part: TableReader | Stream) -> Iterator[Any]:
        if isinstance(part, TableReader):
            return part.converted("torch", columns=self._selection.features, **self._options)
        return iter(part.map(self._selection.pick).convert("torch", **self._options))

    def _rank(self) -> tuple[int, int]:
        if _knows_ranks(self._divided.sources[-1]):
            return _ALONE
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._parent_rank

    def _check_workers(self) -> None:
        engine = self._divided.engine
        if engine is not None and not isinstance(engine, (DataLoader, IterableDataset)):
            raise BridgeError(
                f"This {type(engine).__name__} runs on threads and connections that a DataLoader's "
                "worker does not have. Pass num_workers=0."
            )


def _knows_ranks(source: object) -> bool:
    if not isinstance(source, DataLoader):
        return isinstance(source, Batches)
    samplers = source.sampler, getattr(source.batch_sampler, "sampler", None)
    return any(isinstance(s, DistributedSampler) for s in samplers) or _knows_ranks(source.dataset)


def _undivided(batches: Iterator[Any]) -> Iterator[Any]:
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
