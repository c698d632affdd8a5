"""Ends the iterators that read ahead from Python, before Python closes.

A TensorFlow thread that asks for the GIL after that never returns, and freeing its iterator then
waits for it for ever. No dataset knows its iterators, so the collector has to find them.
"""

from __future__ import annotations

import atexit
import gc
import os
import threading
from weakref import WeakSet

import tensorflow as tf

_PATIENCE_SECONDS = 5.0
_PROCESS = os.getpid()

generators: WeakSet[object] = WeakSet()
"""The Python functions that a dataset or an iterator can still call."""


@atexit.register
def _end_iterators() -> None:
    if generators and os.getpid() == _PROCESS:  # A fork has none of TensorFlow's threads.
        # Freeing one waits for the batch that is being read, and its source may be stuck.
        thread = threading.Thread(target=_free_iterators, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Early releases of Python 3.12 start no thread at exit.
            _free_iterators()
        else:
            thread.join(_PATIENCE_SECONDS)


def _free_iterators() -> None:
    found = [vars(item) for item in gc.get_objects() if tf.data.Iterator in type(item).__mro__]
    # Take them all first: one that is stuck must not leave the rest for the main thread.
    held = [state.copy() for state in found]
    for state in found:
        state.clear()
    held.clear()
