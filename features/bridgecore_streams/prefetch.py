"""Runs the earlier steps of a stream in a thread, a bounded number of batches ahead."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from bridgecore import BridgeError
from bridgecore_streams.settings import Settings
from bridgecore_streams.steps import Epoch, InFlight, Later

# Python cannot interrupt a thread. One whose source is stuck for longer than this is left to end
# by itself when the source returns, so that breaking out and exit never hang.
PATIENCE_SECONDS = 5.0


_running: set[_Producer] = set()


@dataclass(eq=False)
class Prefetch(Later):
    """Holds up to `size` batches that the loop has not taken, counting the one being made."""

    size: int
    lasts = True

    def __str__(self) -> str:
        return f"{self.before}.prefetch({self.size})"

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        epoch = self.before.epoch(lasting=True, defers=True)
        with closing(_Producer(epoch, self.size, Settings()).items()) as batches:
            for batch in batches:
                yield batch.arrived() if type(batch) is InFlight and not defers else batch


class Detached:
    """An iterable for a framework that calls Python from threads of its own, as `tf.data` does.

    Each epoch runs in one thread, with the settings of the thread that made this. Nothing is read
    ahead.

    Args:
        epoch: Returns the batches of one epoch.
    """

    __module__ = "bridgecore.streams"

    def __init__(self, epoch: Callable[[], Iterable[Any]]) -> None:
        self._epoch, self._settings = epoch, Settings()

    def __iter__(self) -> Epoch:
        return _Producer(self._batches(), 0, self._settings).items()

    def _batches(self) -> Epoch:
        for batch in self._epoch():  # noqa: UP028  `yield from` would close the caller's iterator.
            yield batch


class _Producer(threading.Thread):
    """Runs an epoch. Its queues are written in C, so an interrupt cannot leave a lock held."""

    def __init__(self, epoch: Epoch, ahead: int, settings: Settings) -> None:
        super().__init__(name="bridgecore-prefetch" if ahead else "bridgecore-epoch", daemon=True)
        self.patience = PATIENCE_SECONDS
        self._epoch, self._ahead, self._settings = epoch, ahead, settings
        self._process = os.getpid()
        self._items: SimpleQueue[tuple[object] | BaseException | None] = SimpleQueue()
        self._wanted: SimpleQueue[None] = SimpleQueue()
        self._stopping = False

    def items(self) -> Epoch:
        """Run the thread for as long as this is iterated."""
        try:
            self.start()
            while (item := self.take()) is not None:
                if self._ahead:
                    self._wanted.put(None)
                yield item[0]
                if not self._ahead:
                    self._wanted.put(None)
        except KeyboardInterrupt:
            self.patience /= 10  # A stuck source is a likely reason for Ctrl-C.
            raise
        finally:
            self.stop()

    def run(self) -> None:
        _running.add(self)
        try:
            self._settings.run(self._produce)
            self._items.put(stopped() if self._stopping else None)
        except BaseException as error:
            self._items.put(error)
        finally:
            _running.discard(self)

    def _produce(self) -> None:
        with closing(self._epoch) as epoch:
            for made, item in enumerate(epoch, start=1):
                self._items.put((item,))
                del item
                if made >= self._ahead:
                    self._wanted.get()
                if self._stopping:
                    return

    def take(self) -> tuple[object] | None:
        """Return the next batch in a tuple, or None at the end, or raise what the thread did."""
        if os.getpid() != self._process:
            raise BridgeError("This epoch began before a fork. Iterate over the stream anew.")
        item = self._items.get()
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item  # The traceback holds this frame.
        return item

    def stop(self) -> None:
        """End the thread once it has finished the batch that it is making."""
        was_stopping, self._stopping = self._stopping, True
        self._wanted.put(None)
        # The collector can close an epoch on any thread, this one included.
        if not was_stopping and self.is_alive() and self is not threading.current_thread():
            self.join(self.patience)


def stopped() -> BridgeError:
    """Return the error for an epoch that goes on after its threads were ended."""
    return BridgeError("This stream was stopped, as Python is exiting. Finish the loop before.")


@atexit.register
def _stop_all() -> None:
    """A thread that is inside a framework when Python closes can abort the process."""
    for producer in list(_running):
        producer.stop()
