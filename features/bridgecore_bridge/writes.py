"""Refuses a call whose function wrote to an argument, if the caller would never see the write."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError, convert
from bridgecore.extend import HOST, Graph, attributes_of
from bridgecore_bridge.arrays import engine_of, facts_of
from bridgecore_bridge.engine import Engine
from bridgecore_bridge.trees import Filled, Path, spell

_MISSING = object()
_SMALL_BYTES = 1 << 16  # Up to this size, comparing two copies of the bytes is fastest.
_INTERNED = (int, str, type(None))  # The same object among the results may be a coincidence.


def differs(graph: Graph, to: str | type, source: Any, given: Any, dtype: str | None) -> bool:
    """Return whether the array that a function was given no longer holds its source's values.

    It compares the values, because version counters miss the writes of native kernels, such as
    those to a batch norm's statistics. If the two share memory, the source has the write too.
    """
    is_small = type(source) is np.ndarray and source.nbytes <= _SMALL_BYTES
    if is_small and source.dtype.kind == "f" and dtype is None:
        seen = convert(given, HOST, readonly=True)
        if seen.dtype == source.dtype:
            return bool(seen.shape != source.shape or seen.tobytes() != source.tobytes())
    theirs, ours = facts_of(graph, source), facts_of(graph, given)
    if not (theirs and ours and ours.is_dense) or theirs.is_source:
        return False
    engine = engine_of(graph, ours.framework)
    if type(engine).equal is Engine.equal:
        engine, to, given = engine_of(graph, HOST), HOST, convert(given, HOST, readonly=True)
        source = convert(source, ours.home, readonly=True)
    try:
        fresh = convert(source, to, readonly=True, dtype=dtype)
    except BridgeError:  # The source can be read only once, like a DLPack capsule.
        return False
    return not engine.equal(given, fresh)


def changed_item(filled: Iterable[Filled], returned: Container[int]) -> Path | None:
    """Return the path of an item that was set in a copied container, and is not among the results.

    A key that was only removed does not count: that is how a function takes a batch apart.
    """
    for container, path, keys, children in filled:
        if isinstance(container, tuple) or id(container) in returned:
            continue
        before = dict(zip(keys, children, strict=True))
        items: Iterable[tuple[Any, Any]]
        if isinstance(container, dict):
            items = container.items()
        elif isinstance(container, (list, deque)):
            if len(container) < len(keys):
                return path
            items = enumerate(container)
        else:
            items = (item for item in attributes_of(container).items() if item[0] in before)
        for key, child in items:
            is_returned = id(child) in returned and not isinstance(child, _INTERNED)
            if before.get(key, _MISSING) is not child and not is_returned:
                return (*path, key)
    return None


def lost_write(function: str, path: Path) -> LossError:
    """Return the error for a write to the argument at this path."""
    return LossError(
        f"{function} wrote to its argument {path[0]!r}{spell(path[1:])}, which is a copy, so the "
        "caller would not see the write. Return what was written among the results, or write to "
        "a copy of your own. For a module's buffers, you can also pass only its parameters."
    )
