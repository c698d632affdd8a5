"""Runs large callbacks on threads of our own.

XLA moves callbacks between its many threads. Each thread's allocator would then keep the memory
of a model's activations, and each move would fault in new pages.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_idle: list[ThreadPoolExecutor] = []


def on_own_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it on the idle thread that ran last, or on a new one, so nested calls never wait."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = ThreadPoolExecutor(1, "bridgecore")
    try:
        future = worker.submit(function, *arguments)
    except RuntimeError:  # Python is exiting, and has ended such threads.
        return function(*arguments)
    try:
        return future.result()
    finally:
        _idle.append(worker)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
