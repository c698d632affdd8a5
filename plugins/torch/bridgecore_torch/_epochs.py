"""The count of epochs, in memory that a DataLoader's workers share with their parent.

Workers get new copies of the dataset for each epoch, so a plain counter would never advance. There
is no lock, because a loader may kill a worker at any time. The first worker of a pass takes the
next number and logs it under the pass's key, and the others find it there.
"""

from __future__ import annotations

import os
import weakref
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch.utils.data import get_worker_info

# From 32 KiB on, torch would share it on OpenMP threads, which hang in a process forked later.
_PASSES, _WORKERS = 7, 512
_NUMBER_BITS, _KEYS = 28, 2**35 - 1
_TAKEN, _OFFSET, _LOG = 0, 1, 2

_counters: weakref.WeakSet[SharedEpochs] = weakref.WeakSet()


class SharedEpochs:
    """Says which epoch comes next, and gives all workers of a pass the same one."""

    def __init__(self, upcoming: int) -> None:
        self._start(upcoming)
        self._passes = 0
        _counters.add(self)

    def _start(self, upcoming: int) -> None:
        memory = torch.zeros(_LOG + _PASSES * _WORKERS, dtype=torch.int64, device="cpu")
        self._memory, self._owner = memory.share_memory_(), os.getpid()  # type: ignore[no-untyped-call, unused-ignore]
        memory.numpy()[_OFFSET] = upcoming

    def words(self) -> Any:
        """Return the memory. A process that is no worker, such as a rank, first gets its own."""
        words = self._memory.numpy()
        if self._owner != os.getpid() and get_worker_info() is None:
            self._start(int(words[_TAKEN] + words[_OFFSET]))
        return self._memory.numpy()

    @property
    def upcoming(self) -> int:
        """The epoch of the next pass."""
        words = self.words()
        return int(words[_TAKEN] + words[_OFFSET])

    @upcoming.setter
    def upcoming(self, epoch: int) -> None:
        words = self.words()
        words[_OFFSET] = epoch - words[_TAKEN]

    def take(self) -> int:
        """Return the epoch of the pass that this process starts or joins."""
        words, worker = self.words(), get_worker_info()
        number = int(words[_TAKEN])  # Read before the log, as it is written after.
        if worker is not None:
            self._passes += 1  # A persistent worker keeps its seed.
            key = 1 + hash((worker.seed - worker.id, worker.num_workers, self._passes)) % _KEYS
            log = words[_LOG:].reshape(_PASSES, _WORKERS)
            entries = log[log >> _NUMBER_BITS == key]
            # A script that seeds torch repeats keys, but no worker is in one pass twice.
            if len(entries) and (latest := entries.max()) not in log[:, worker.id]:
                number = int(latest) % 2**_NUMBER_BITS
            log[number % _PASSES, worker.id] = key << _NUMBER_BITS | number
        words[_TAKEN] = max(words[_TAKEN], number + 1)
        return number + int(words[_OFFSET])

    def __reduce__(self) -> tuple[Any, ...]:
        made = SharedEpochs, (self.upcoming,)
        return (*made, dict(vars(self))) if get_spawning_popen() else made


def shared(counter: Any) -> SharedEpochs:
    """Return a shared counter that goes on from this one."""
    if isinstance(counter, SharedEpochs):
        return counter
    return SharedEpochs(0 if counter is None else counter.upcoming)


def _before_fork() -> None:
    for counter in list(_counters):
        counter.words()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
