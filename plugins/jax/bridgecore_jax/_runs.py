"""Keeps the state of forward runs in compiled code until their backward runs.

Only a number can travel between the two, and XLA never says that it has dropped one. So what is
kept is bounded, and a run whose state is gone is repeated with the same random numbers.
"""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bridgecore.plugin import Pullback

Bookmark = Callable[[], AbstractContextManager[Any]]

MAX_RUNS = 1024
MAX_BYTES = 256 << 20
MAX_BOOKMARKS = 8192


class Runs:
    """Pullbacks by number. A run's size is taken to be that of its inputs and outputs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._pullbacks: OrderedDict[int, tuple[Pullback, int]] = OrderedDict()
        self._bookmarks: OrderedDict[int, Bookmark] = OrderedDict()
        self._used: set[int] = set()
        self._bytes = 0

    def number(self) -> int:
        """Return a new number that fits an int32."""
        return next(self._numbers) % 2**31

    def retire(self) -> None:
        """Drop the runs that had their backward pass. Until a new run starts, it may come again."""
        with self._lock:
            while self._used:
                number = self._used.pop()
                self._drop(number)
                self._bookmarks.pop(number, None)

    def keep(self, number: int, pullback: Pullback, size: int, bookmark: Bookmark) -> None:
        with self._lock:
            while self._pullbacks and (
                len(self._pullbacks) >= MAX_RUNS or self._bytes + size > MAX_BYTES
            ):
                self._drop(next(iter(self._pullbacks)))
            if len(self._bookmarks) >= MAX_BOOKMARKS:
                self._bookmarks.popitem(last=False)
            self._pullbacks[number], self._bookmarks[number] = (pullback, size), bookmark
            self._bytes += size

    def use(self, number: int) -> tuple[Pullback | None, Bookmark]:
        """Return the run's pullback if it is still here, and the way to repeat the run."""
        with self._lock:
            self._used.add(number)
            pullback, _ = self._pullbacks.get(number, (None, 0))
            return pullback, self._bookmarks.get(number, nullcontext)

    def _drop(self, number: int) -> None:
        self._bytes -= self._pullbacks.pop(number, (None, 0))[1]


RUNS = Runs()
