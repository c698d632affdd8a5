"""Checks, once for each dataset, that all ranks hold the same rows.

Dividing a source that is one rank's part already would lose most of it. No rank waits for another:
the first leaves a summary of its rows in the store, and each later one finds it.
"""

from __future__ import annotations

import importlib
import json
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

from bridgecore import LossError
from bridgecore.streams import Contents
from bridgecore_torch import _store
from bridgecore_torch._store import Board, Group

OWN_SOURCE = (
    "If each rank has a source of its own, pass TableReader(source, batch_size, shard=(0, 1)), "
    'or iterate over Stream(source).convert("torch"); neither is divided.'
)
OTHER_ROWS = (
    "The ranks have other rows, or the same in another order, so dividing them would lose some. "
    f"{OWN_SOURCE} The same goes for a dataset that only some ranks make. Otherwise give all "
    "ranks one source in one order, and a shuffled DataLoader a DistributedSampler. Apply random "
    "transforms after the reader, with Stream.map."
)

_waiting: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_all: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_group: Group | None = None
_inherited: Any = None


@dataclass(frozen=True)
class Member:
    """A dataset that all ranks of a group have.

    Attributes:
        number: Its place among them. Every rank makes them in one order, so they count alike.
        transforms: Whether its columns may be random, as the user chose its shard.
    """

    group: Group
    number: int
    transforms: bool

    def compare(self, board: Board, key: str, own: Contents, turn: str = "") -> None:
        """Raise if another rank has left other contents under the key, and tell the others."""
        first = Contents(*json.loads(board.settle(f"{self.number}/rows/{key}", json.dumps(own))))
        if not own.agrees(first, transforms=self.transforms):
            board.write(f"{self.number}/failed/{turn}", 1)
            raise LossError(OTHER_ROWS)

    def offer_seed(self, seed: int | None) -> None:
        """Tell the other ranks if this one's seed is not theirs."""
        board = self.group.board()
        if board.settle(f"{self.number}/seed", seed) != str(seed):
            board.write(f"{self.number}/seeds differ", 1)

    @cached_property
    def seeds_differ(self) -> bool:
        """Whether they do. It is known once the ranks have taken a step together."""
        with suppress(RuntimeError, ValueError):  # The group or its store has gone.
            return self.group.board().read(f"{self.number}/seeds differ") is not None
        return False


def admit(*, transforms: bool) -> Member:
    """Count one more dataset of the default group."""
    global _group
    _group = _store.join()
    return Member(_group, _group.board().increment(f"datasets/{_group.rank}"), transforms)


def enlist(dataset: Any) -> None:
    """Have the dataset's `compare_rows` called once in each process group."""
    _all[id(dataset)] = _waiting[id(dataset)] = dataset


def compare_waiting() -> None:
    """Go through the datasets in the order of their making, which all ranks have in common."""
    global _group
    if not _store.has_peers() or _is_helper():
        return
    if _group is not None and not _store.is_current(_group):
        _group = None
        _waiting.clear()
        _waiting.update(_all)
    for key in list(_waiting):
        if (dataset := _waiting.pop(key, None)) is not None:
            dataset.compare_rows()


def _is_helper() -> bool:
    """Return whether this process has only inherited its group, as a loader's worker does."""
    return _inherited is not None and _inherited() is distributed.group.WORLD


def is_sampled(loader: DataLoader[Any]) -> bool:
    """Return whether the loader gives only this rank's samples."""
    samplers = loader.sampler, getattr(loader.batch_sampler, "sampler", None)
    return any(isinstance(sampler, DistributedSampler) for sampler in samplers)


def _after_fork() -> None:
    global _inherited
    if _store.has_peers():
        _inherited = weakref.ref(distributed.group.WORLD)


# A DataLoader forks without a word to its dataset. The last hook to be registered runs first, and
# this one may read a source, so the thread pools' own hook must not have locked them yet.
if hasattr(os, "register_at_fork"):
    importlib.import_module("concurrent.futures.thread")
    os.register_at_fork(before=compare_waiting, after_in_child=_after_fork)
