"""Copies a batch without changing the type of anything in it."""

from __future__ import annotations

import copy
import math
import pickle
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from bridgecore import convert, explain
from bridgecore.extend import (
    Conversion,
    Graph,
    Request,
    Router,
    Structure,
    Visit,
    arrays_in,
    attributes_of,
    current_graph,
    router_for,
)

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes})
_ORDINARY_DEPTH = 2


def snapshot(batch: object) -> Any:
    """Return a copy of the batch's arrays, and of every object that holds one."""
    if type(batch) in _CONSTANTS:
        return batch
    return convert(batch, copy=True) if _is_plain(batch) else _Snapshot(True, {}).run(batch)


def converted_copy(batch: object, to: Any, **options: Any) -> Any:
    """Return the converted snapshot, at the cost of one copy."""
    objects: dict[int, Any] = {}
    if not (type(batch) in _CONSTANTS or _is_plain(batch)):
        batch = _Snapshot(False, objects).run(batch)  # It copies only what `convert` would miss.
    if objects:  # They are copied, but must still be refused if they need more than that.
        options["copy"] = None
        explain(batch, to, **options)
        options["keep"] = object
    options["copy"] = True
    return convert(batch, to, **options)


def _is_plain(batch: object) -> bool:
    # `convert` would make one array of a list of numbers.
    may_be_numbers = type(batch) in (list, tuple) and not _starts_with_array(batch)
    return not may_be_numbers and _is_ordinary(current_graph(), batch, _ORDINARY_DEPTH)


def _starts_with_array(items: Any) -> bool:
    return bool(items) and getattr(items[0], "ndim", 0) > 0


def _is_ordinary(graph: Graph, value: Any, depth: int) -> bool:
    """Return whether it is dense arrays in plain containers, which `convert` copies in full."""
    cls: type = type(value)
    if cls is np.ndarray:
        return not value.dtype.hasobject
    if cls is dict or cls is tuple or cls is list:
        for child in value.values() if cls is dict else value:
            if not (type(child) in _CONSTANTS or (depth and _is_ordinary(graph, child, depth - 1))):
                return False
        return True
    return _is_dense_tensor(graph, cls)


@lru_cache(maxsize=256)
def _is_dense_tensor(graph: Graph, cls: type) -> bool:
    kinds = graph.candidates(cls)
    is_tensor = any(kind.role == "target" and kind.family.is_dense for kind in kinds)
    return is_tensor and not hasattr(cls, "flat") and all(kind.role != "source" for kind in kinds)


class _Snapshot(Conversion):
    def __init__(self, arrays: bool, objects: dict[int, Any]) -> None:
        graph = current_graph()
        router = router_for(Request(graph, None, copy=True))
        super().__init__(graph, lambda *_: router, {"copy": True})
        self._arrays, self._objects = arrays, objects

    def visit_container(self, structure: Structure, choices: Any, value: object) -> Any:
        result = super().visit_container(structure, choices, value)
        return result if type(result) is type(value) else _copied(value, otherwise=result)

    def leaf_visit(self, cls: type, router: Router) -> Visit:
        if cls in _CONSTANTS:
            return lambda value: value
        if all(kind.role == "source" for kind in self.graph.candidates(cls)):
            return self._foreign
        visit = super().leaf_visit(cls, router) if self._arrays else lambda value: value
        return lambda value: self._cells(value) if _has_cells(value) else visit(value)

    def _cells(self, array: Any) -> Any:
        """Copy an array of objects, such as rows of different lengths, with what they hold."""
        result = array.copy()
        cells = _Snapshot(True, self._objects).run(list(array.flat))
        flat = result.reshape(-1)
        for index, cell in enumerate(cells):
            flat[index] = cell
        return result

    def _foreign(self, value: Any) -> object:
        """Copy an array that no plugin makes, which `convert` would give as another type."""
        if isinstance(value, memoryview):
            with suppress(TypeError, ValueError):  # `cast` takes only plain numbers.
                return memoryview(bytearray(value)).cast(value.format, value.shape)  # type: ignore[call-overload]
        kind = self.graph.leaf_kind(value)
        if kind or isinstance(value, bytearray):
            return _copied(value, otherwise=value) if kind is None or kind.writable else value
        if id(value) not in self._objects:
            self._objects[id(value)] = value
            if any(True for _ in arrays_in(self.graph, _attributes(value), limit=math.inf)):
                self._objects[id(value)] = result = copy.copy(value)
                state = _Snapshot(True, self._objects).run(_attributes(value))
                for name, item in state.items():
                    object.__setattr__(result, name, item)
        return self._objects[id(value)]


def _attributes(value: object) -> dict[str, Any]:
    """Return an object's own state. A function, class or model is no part of a batch's data."""
    return {} if callable(value) or isinstance(value, ModuleType) else attributes_of(value)


def _has_cells(value: Any) -> bool:
    """Return whether it is a host array of objects, of which some could be written."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "O":
        return False
    return not set(map(type, value.flat)).issubset(_CONSTANTS)


def _copied(value: object, otherwise: object) -> object:
    try:
        return copy.deepcopy(value)
    except (TypeError, pickle.PickleError):  # A handle, such as to a file, holds no buffer.
        return otherwise
