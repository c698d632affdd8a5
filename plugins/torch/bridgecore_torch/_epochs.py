"""The count of epochs and the place in one, in memory that workers share with their parent.

Workers get new copies of the dataset for each epoch, so a plain counter would never advance. There
is no lock, because a loader may kill a worker at any time. The first worker of a pass takes the
next number and logs it under the pass's key, and the others find it there.
"""

from __future__ import annotations

import mmap
import os
import secrets
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import util
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple

import numpy as np
import torch

from bridgecore import BridgeError
from bridgecore_torch import _workers

_PASSES, _WORKERS = 7, 512
_NUMBER_BITS, _KEYS = 28, 2**35 - 1
_PLACE_WORDS, _PATIENCE_SECONDS = 512, 300
# A word for each of these, two places that start with their lengths, and two tables by worker.
_TAKEN, _OFFSET, _SET, _NAME, _MOVED, _CHOSEN = range(6)
_WAS_SET, _WAS_LOADED, _IS_HELD, _BEGUN_IN, _IS_DONE, _RESUMED = range(6, 12)
_BEGUN = _RESUMED + _PLACE_WORDS
_STEPS = _BEGUN + _PLACE_WORDS
_LOG = _STEPS + 2 * _WORKERS
_WORDS = _LOG + _PASSES * _WORKERS

_counters: weakref.WeakSet[SharedEpochs] = weakref.WeakSet()


class Turn(NamedTuple):
    """One pass of one rank.

    Attributes:
        counter: The name of the rank's counter.
        number: How many passes came before it.
        first: The number of the first pass since `set_epoch`.
    """

    counter: int
    number: int
    first: int
    epoch: int


class SharedEpochs:
    """Says which epoch comes next, and gives all workers of a pass the same one.

    Its memory holds no file descriptor. Forks inherit it, and it moves to a file once a spawned
    worker needs it.

    Attributes:
        turn: The pass that this process took last.
    """

    turn: Turn

    def __init__(self, upcoming: int, resumed: tuple[int, ...]) -> None:
        self._start(upcoming, resumed)
        self._passes = 0
        _counters.add(self)

    def _start(self, upcoming: int, resumed: tuple[int, ...]) -> None:
        self._words: Any = np.frombuffer(mmap.mmap(-1, 8 * _WORDS), np.int64)
        self._words[[_OFFSET, _NAME]] = upcoming, secrets.randbits(63)
        self._owner, self._is_filed = os.getpid(), False
        self.resumed = resumed

    def words(self) -> Any:
        """Return the memory. A process that is no worker, such as a rank, first gets its own."""
        if self._words.item(_MOVED):  # Since this worker was forked.
            self._map(_path(self._words[_NAME]))
        if self._owner != os.getpid() and _workers.current() is None:
            self._start(
                int(self._words[_TAKEN] + self._words[_OFFSET]), _read(self._words, _RESUMED)
            )
        return self._words

    def _map(self, path: str) -> None:
        memory = torch.from_file(path, shared=True, size=_WORDS, dtype=torch.int64, device="cpu")
        self._words, self._is_filed = memory.numpy(), True

    def _file(self) -> str:
        words = self.words()
        path = _path(words[_NAME])
        if not self._is_filed:
            with open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
                file.write(words.tobytes())
            # Unlike `weakref.finalize`, this also runs when a rank that was forked ends.
            util.Finalize(self, _remove, [path], exitpriority=0)
            self._map(path)
            words[_MOVED] = 1
        return path

    @property
    def upcoming(self) -> int:
        """The epoch of the next pass."""
        words = self.words()
        return int(words[_TAKEN] + words[_OFFSET])

    @upcoming.setter
    def upcoming(self, epoch: int) -> None:
        words = self.words()
        words[_OFFSET], words[_SET] = epoch - words[_TAKEN], words[_TAKEN]
        words[_WAS_SET], words[_CHOSEN] = 1, epoch

    @property
    def resumed(self) -> tuple[int, ...]:
        """The numbers of a loaded place, which holds for the pass that takes its epoch."""
        return _read(self.words(), _RESUMED)

    @resumed.setter
    def resumed(self, numbers: tuple[int, ...]) -> None:
        words = self.words()
        _write(words, _RESUMED, numbers)
        words[_WAS_LOADED] |= bool(numbers)

    @property
    def was_loaded(self) -> bool:
        """Whether a state has set the count, here or in a worker."""
        return bool(self.words()[_WAS_LOADED])

    @property
    def was_set(self) -> bool:
        """Whether the main process has chosen an epoch."""
        return bool(self.words()[_WAS_SET])

    def hold(self) -> None:
        """Give all passes the upcoming epoch until `release`, for a loop that discards some."""
        self.upcoming = self.upcoming
        self.words()[_IS_HELD] = 1

    def release(self) -> None:
        """Count passes as epochs again."""
        self.words()[_IS_HELD] = 0

    def renumber(self, epoch: int) -> None:
        """Make the pass that this worker has joined that epoch. All of its workers do the same."""
        words, number = self.words(), self.turn.number
        words[[_OFFSET, _SET, _WAS_LOADED, _RESUMED]] = epoch - number, number, 1, 0
        self.turn = self.turn._replace(first=number, epoch=epoch)

    def exchange(self, step: int, index: int, workers: int) -> list[int]:
        """Return the step that each worker of this pass has passed in, once all have."""
        steps, passes = self.words()[_STEPS:_LOG].reshape(2, _WORKERS)[:, :workers]
        steps[index], passes[index] = step, self.turn.number + 1
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (passes != self.turn.number + 1).any():
            if time.monotonic() > deadline:
                raise BridgeError(
                    "Only some of the loader's workers have loaded a state. Load one in each, as "
                    "StatefulDataLoader does, or one in the main process."
                )
            time.sleep(0.001)
        return [*map(int, steps)]

    def publish(self, numbers: Sequence[int], *, is_done: bool = False) -> None:
        """Tell the parent where this worker's pass began, unless a later one has."""
        words = self.words()
        if words[_TAKEN] == self.turn.number + 1:
            _write(words, _BEGUN, numbers)
            words[_IS_DONE], words[_BEGUN_IN] = is_done, self.turn.number + 1

    def elsewhere(self, *, before_set: bool = False) -> tuple[Sequence[int], bool] | None:
        """If workers read the latest pass, return where it began, and whether they are done."""
        words = self.words()
        earliest = 0 if before_set else words.item(_SET)
        is_latest = earliest < words.item(_BEGUN_IN) == words.item(_TAKEN)
        return (_read(words, _BEGUN), bool(words[_IS_DONE])) if is_latest else None

    def take(self) -> int:
        """Return the epoch of the pass that this process starts or joins."""
        words, worker = self.words(), _workers.current()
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
        if words[_IS_HELD]:
            words[[_OFFSET, _SET]] = words[_CHOSEN] - number, number
        words[_TAKEN] = max(words[_TAKEN], number + 1)
        self.turn = Turn(int(words[_NAME]), number, int(words[_SET]), number + int(words[_OFFSET]))
        return self.turn.epoch

    def __reduce__(self) -> tuple[Any, ...]:
        made = SharedEpochs, (self.upcoming, self.resumed)
        return (*made, (self._file(), self._owner)) if get_spawning_popen() else made

    def __setstate__(self, state: tuple[str, int]) -> None:
        path, self._owner = state
        self._map(path)


def _read(words: Any, at: int) -> tuple[int, ...]:
    return tuple(words[at + 1 : at + 1 + words[at]].tolist())


def _write(words: Any, at: int, numbers: Sequence[int]) -> None:
    words[at : at + 1 + len(numbers)] = len(numbers), *numbers


def _path(name: int) -> str:
    return os.path.join(tempfile.gettempdir(), f"bridgecore-epochs-{name:x}")


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def shared(counter: Any) -> SharedEpochs:
    """Return a shared counter that goes on from this one."""
    if isinstance(counter, SharedEpochs):
        return counter
    return SharedEpochs(counter.upcoming, counter.resumed)


def _before_fork() -> None:
    for counter in list(_counters):
        counter.words()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
