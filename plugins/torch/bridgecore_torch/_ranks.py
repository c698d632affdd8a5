"""Which rank this is, and whether all ranks hold the same rows.

Dividing a source that is one rank's part already would lose most of it. So the ranks compare
fingerprints through the process group's store. None waits for another: the first leaves its own
there, and each later one finds it.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import weakref
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

from bridgecore import LossError

FIX = (
    "If each rank has a source of its own, pass TableReader(source, batch_size, shard=(0, 1)), "
    'or iterate over Stream(source).convert("torch"); neither is divided.'
)

_waiting: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def current() -> tuple[int, int] | None:
    """Return `(rank, world size)`, if there is a process group."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def enlist(dataset: Any) -> None:
    """Have the dataset's `compare_rows` called once there is a process group."""
    _waiting[id(dataset)] = dataset


def compare_waiting() -> None:
    """Go through the datasets in the order of their making, which all ranks have in common."""
    # A loader's worker, which is a daemon, must not use its parent's connection to the store.
    if _waiting and current() is not None and not multiprocessing.current_process().daemon:
        for key in list(_waiting):
            if (dataset := _waiting.pop(key, None)) is not None:
                dataset.compare_rows()


def is_sampled(loader: DataLoader[Any]) -> bool:
    """Return whether the loader gives only this rank's samples."""
    samplers = loader.sampler, getattr(loader.batch_sampler, "sampler", None)
    return any(isinstance(sampler, DistributedSampler) for sampler in samplers)


def next_number() -> int:
    """Count a dataset that is divided. Every rank must make it, so they count alike."""
    return int(_store().add(f"bridgecore/datasets/{distributed.get_rank()}", 1))


def compare(number: int, fingerprint: int) -> None:
    """Raise if another rank's dataset of that number has another fingerprint."""
    own = str(fingerprint)
    if _store().compare_set(f"bridgecore/rows/{number}", "", own).decode() != own:
        raise LossError(
            f"Rank {distributed.get_rank()} has other rows or another seed than another rank, so "
            f"dividing them between the ranks would lose rows. {FIX} The same goes for a dataset "
            "that only some ranks make. Otherwise give all ranks one source, order and seed, or "
            "pass shard=(rank, world_size) if only random transforms differ."
        )


def _store() -> Any:
    return distributed.distributed_c10d._get_default_store()


# A DataLoader forks without a word to its dataset. The last hook to be registered runs first, and
# this one may read a source, so the thread pools' own hook must not have locked them yet.
if hasattr(os, "register_at_fork"):
    importlib.import_module("concurrent.futures.thread")
    os.register_at_fork(before=compare_waiting)
