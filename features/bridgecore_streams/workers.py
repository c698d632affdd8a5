"""`map` on several threads. A prefetching thread reads the source, and keeps the results' order."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from bridgecore_streams import prefetch
from bridgecore_streams.settings import Settings
from bridgecore_streams.snapshot import snapshot
from bridgecore_streams.steps import Epoch, InFlight, Later

Outcome = SimpleQueue[tuple[object] | BaseException]
"""Gets one batch's result in a tuple, or its error."""

_pools: set[_Pool] = set()


@dataclass(eq=False)
class MapInThreads(Later):
    """Calls a function on up to `workers` batches at once, with as many more waiting."""

    function: Callable[[Any], Any]
    workers: int
    lasts = True

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", "...")
        return f"{self.before}.map({name}, workers={self.workers})"

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        pool = _Pool(self.function)
        outcomes = prefetch.Prefetch(_Submit(self.before, pool), 2 * self.workers - 1).epoch()
        with closing(pool), closing(outcomes):
            try:
                pool.start(self.workers)
                for outcome in outcomes:
                    yield _result(outcome)
            except KeyboardInterrupt:
                pool.patience /= 10  # A stuck function is a likely reason for Ctrl-C.
                raise
            finally:
                pool.is_stopping = True


def _result(outcome: Outcome) -> object:
    result = outcome.get()
    if not isinstance(result, BaseException):
        return result[0]
    try:
        raise result
    finally:
        del result  # The traceback holds this frame.


@dataclass(eq=False)
class _Submit(Later):
    pool: _Pool

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        with closing(self.before.epoch(lasting=True, defers=True)) as batches:
            yield from map(self.pool.submit, batches)


class _Pool:
    """Threads that take batches from one queue. An executor would wait for ever at exit."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.patience, self.is_stopping = prefetch.PATIENCE_SECONDS, False
        self._function = function
        self._tasks: SimpleQueue[tuple[object, Outcome] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def start(self, count: int) -> None:
        _pools.add(self)
        run = partial(self._run, Settings())
        for _ in range(count):
            self._threads.append(threading.Thread(target=run, name="bridgecore-map", daemon=True))
            self._threads[-1].start()

    def submit(self, batch: object) -> Outcome:
        outcome = Outcome()
        self._tasks.put((batch, outcome))
        if self.is_stopping:  # The threads may have ended before they could see it.
            raise prefetch.stopped()
        return outcome

    def close(self) -> None:
        """End the threads once each has finished the batch that it is making."""
        self.is_stopping, deadline = True, time.monotonic() + self.patience
        threads, self._threads = self._threads, []
        for _ in threads:
            self._tasks.put(None)
        for thread in threads:
            # The collector can close an epoch on one of these threads, which cannot be joined.
            with suppress(RuntimeError):
                thread.join(max(0, deadline - time.monotonic()))
        _pools.discard(self)

    def _run(self, settings: Settings) -> None:
        try:
            settings.run(self._serve)
        except BaseException as error:
            self._serve(error)  # The loop would wait for ever for a thread that has ended.

    def _serve(self, failure: BaseException | None = None) -> None:
        while (task := self._tasks.get()) is not None:
            batch, outcome = task
            try:
                if failure or self.is_stopping:
                    raise failure or prefetch.stopped()
                batch = batch.arrived() if type(batch) is InFlight else batch
                # The function may keep a buffer for each thread.
                outcome.put((snapshot(self._function(batch)),))
            except BaseException as error:
                outcome.put(error)
            del task, batch, outcome


@atexit.register
def _close_all() -> None:
    """A thread that is inside a framework when Python closes can abort the process."""
    for pool in list(_pools):
        pool.close()
