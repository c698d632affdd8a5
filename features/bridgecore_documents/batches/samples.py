"""How `collate` differs from `stack`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from bridgecore.extend import (
    HOST,
    Graph,
    Kind,
    first_scalar,
    is_nest,
    is_scalar,
    router_for,
    scalar_types,
    structure_of,
)
from bridgecore.plugin import is_numbers
from bridgecore_documents.batches.classes import facts_of
from bridgecore_documents.batches.join import join
from bridgecore_documents.batches.plans import Joiner
from bridgecore_documents.batches.trees import TreeJoin
from bridgecore_documents.batches.views import PLAIN, described, is_text
from bridgecore_numpy.lists import classes_of

NUMBERS = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")})
"""The usual classes of single numbers."""

_NUMBERS = (Number, np.bool_, range)


class SampleJoin(TreeJoin):
    """Also makes tensors of numbers, and takes every tuple for a record."""

    def __init__(self, joiner: Joiner, root: object, *others: Any) -> None:
        super().__init__(joiner, root, *others)
        self._root = root
        if not structure_of(self.graph, type(root)) or (type(root) is list and is_numbers(root)):
            self._joiner = joiner  # A float dtype= spares integers only in a container.

    def is_container(self, value: Any) -> bool:
        """Every sample is walked, even a bare number."""
        return True

    def _are_rows(self, values: Sequence[Any]) -> bool:
        first = next((value for value in values if isinstance(value, list) and value), values[0])
        return isinstance(first, list) and is_numbers(first)

    def _join_leaf(self, values: Sequence[Any]) -> Any:
        first, request, types = values[0], self._joiner.request, classes_of(values)
        if types == {str}:
            return list(values)
        if _is_numbers(values, types):
            return of_numbers(self._joiner, self._root, values)
        kind = self.graph.leaf_kind(first)
        if kind and kind.framework == HOST and is_text(self.graph, first):
            return [v.tolist() if isinstance(v, (np.ndarray, np.generic)) else v for v in values]
        # A class that has only matrices gives a row as one of shape (1, n).
        is_matrix = kind and kind.role == "variant" and kind.family.is_structured
        if is_matrix and all(getattr(value, "shape", ())[:1] == (1,) for value in values):
            return join("concat", values, request)
        return super()._join_leaf(values)

    def _target_for(self, values: Sequence[Any]) -> dict[str, Any]:
        is_open = self._joiner.request.kinds is None and _is_numbers(values, classes_of(values))
        return self._arguments | ({"to": _framework(self.graph, self._root)} if is_open else {})


def of_numbers(joiner: Joiner, sample: object, values: Sequence[Any]) -> Any:
    """Return a tensor of the numbers, or lists of them, that samples like this one hold."""
    request = joiner.request
    framework = None if request.kinds else _framework(request.graph, sample)
    return _router_of(joiner, framework)(values if type(values) is list else list(values))


def _framework(graph: Graph, sample: object) -> str:
    """Return the framework for numbers if there is no target: that of the first tensor."""
    pending, seen = [sample], set()
    while pending:
        if type(value := pending.pop()) in PLAIN:
            continue
        facts = facts_of(graph, type(value))
        if facts.structure:
            if id(value) not in seen and not (facts.is_nest and _starts_as_numbers(value)):
                seen.add(id(value))
                pending += facts.structure.split(value)[1][::-1]
        else:
            is_tensor = facts.is_array and hasattr(value, "shape")
            kind = described(graph, value)[0] if is_tensor else graph.leaf_kind(value)
            if kind and _has_tensors(graph, kind):
                return kind.framework
    return HOST


def _starts_as_numbers(value: Any) -> bool:
    return is_scalar(type(first_scalar(value))) and is_numbers(value)


@lru_cache(maxsize=256)
def _has_tensors(graph: Graph, kind: Kind) -> bool:
    return kind.role == "target" and any(k.family.is_dense for k in graph.named(kind.framework))


@lru_cache(maxsize=256)
def _router_of(joiner: Joiner, framework: str | None) -> Callable[[Any], Any]:
    request = joiner.request
    kinds = request.graph.named(framework) if framework else request.kinds
    return router_for(replace(request, kinds=kinds)).run


def _is_numbers(values: Sequence[Any], types: set[type]) -> bool:
    """Return whether some value, or the first list's items, are numbers. Converting checks all."""
    if not all(is_scalar(cls) or is_nest(cls) for cls in types):
        return False
    if any(issubclass(cls, _NUMBERS) for cls in types):
        return True
    for value in values:
        first = first_scalar(value)
        if not (first is None or (isinstance(first, list) and not first)):
            return isinstance(first, _NUMBERS)
        if (inner := scalar_types(value)) not in (set(), {type(None)}):
            return any(issubclass(cls, _NUMBERS) for cls in inner or ())
    return any(value is not None for value in values)
